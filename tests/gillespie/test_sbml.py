"""Small SBML models, against what they mean."""

import codecs
import gzip

import libsbml
import numpy as np
import pytest
from checks import NEAR, assert_counts
from scipy import stats

from zombi_jax.gillespie import read_sbml, simulate
from zombi_jax.gillespie.mathml import formula_text
from zombi_jax.inputs.formulas import Formula

COUNTS = np.arange(200)


def math(text):
    return libsbml.writeMathMLToString(libsbml.parseL3Formula(text)).partition("?>")[2]


def species(name, first, amount="false", boundary="false"):
    return (
        f'<species id="{name}" compartment="cell" {first} hasOnlySubstanceUnits="{amount}" '
        f'boundaryCondition="{boundary}" constant="false"/>'
    )


def reference(name, count=1):
    return f'<speciesReference species="{name}" stoichiometry="{count}" constant="true"/>'


def event(name, trigger, target, value, more=""):
    return f"""<event id="{name}" useValuesFromTriggerTime="true">
      <trigger initialValue="true" persistent="true">{math(trigger)}</trigger>{more}
      <listOfEventAssignments><eventAssignment variable="{target}">{math(value)}</eventAssignment>
      </listOfEventAssignments></event>"""


DECAY, RULE = math("cell * scaled(k, X)"), math("X + B")
PULSE = event("pulse", "time >= 1", "B", "3")
# Pairs of Y come at the rate 2 * 1.5 * B, X starts at 30 and decays at the rate 0.5, and B doubles at time 1.
MODEL = f"""<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version1/core" level="3" version="1"><model id="m">
<listOfFunctionDefinitions>
  <functionDefinition id="scaled">{math("lambda(X, k, k * X)")}</functionDefinition>
</listOfFunctionDefinitions>
<listOfCompartments><compartment id="cell" size="2" constant="true"/></listOfCompartments>
<listOfSpecies>
  {species("X", 'initialConcentration="15"')}{species("Y", "", amount="true")}{species("total", "")}
  {species("B", 'initialAmount="3"', boundary="true")}
  {species("food", 'initialAmount="0.3"', boundary="true")}
</listOfSpecies>
<listOfParameters><parameter id="k" value="1.5" constant="true"/></listOfParameters>
<listOfInitialAssignments><initialAssignment symbol="Y">{math("X - 2 * k")}</initialAssignment>
</listOfInitialAssignments>
<listOfRules><assignmentRule variable="total">{RULE}</assignmentRule></listOfRules>
<listOfReactions>
  <reaction id="decay" reversible="false" fast="false"><listOfReactants>{reference("X")}</listOfReactants>
    <kineticLaw>{DECAY}<listOfLocalParameters><localParameter id="k" value="0.5"/></listOfLocalParameters>
    </kineticLaw></reaction>
  <reaction id="supply" reversible="false" fast="false"><listOfReactants>{reference("B")}</listOfReactants>
    <listOfProducts>{reference("Y", 2)}</listOfProducts>
    <kineticLaw>{math("cell * k * B")}</kineticLaw></reaction>
</listOfReactions>
<listOfEvents>{PULSE}</listOfEvents>
</model></sbml>"""


@pytest.fixture
def read(tmp_path):
    def read(content, name="model.xml"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_sbml(tmp_path / name)

    return read


@pytest.mark.slow
def test_a_model_with_every_supported_element_follows_its_law(read):
    final = simulate(read(MODEL), 2.0, replicates=30_000, seed=1).final_state
    assert_counts(final["X"], *(stats.binom.pmf(COUNTS, 30, np.exp(-f)) for f in (1, NEAR)))
    assert_counts((final["Y"] - 12) // 2, *(stats.poisson.pmf(COUNTS, 1.5 * 9 * f) for f in (1, NEAR)))
    assert (final["B"] == 6).all() and (final["total"] == final["X"] + 6).all()


def test_names_and_first_values(read):
    network = read(MODEL)
    assert network.species == ("X", "Y", "B", "total") and network.channels == ("decay", "supply")
    assert network.start == {"X": 30, "Y": 12, "B": 3}
    assert {k: x.base for k, x in network.parameters.items()} == {
        "cell": 2,
        "k": 1.5,
        "decay.k": 0.5,
        "food": 0.3,
    }
    assert network.with_values({"cell": 4, "k": 2}).start == {"X": 60, "Y": 11, "B": 3}


def test_a_law_without_counts_is_the_whole_propensity(read):
    decay = read(MODEL.replace(DECAY, math("k"))).kinetics().reactions[0]
    assert not decay.factors and decay.formula == Formula("decay.k")


def test_files_as_they_are_saved(read):
    document = libsbml.readSBMLFromString(MODEL)
    assert document.setLevelAndVersion(2, 4, False)
    level_2 = libsbml.writeSBMLToString(document).replace(' reversible="false"', "")
    for network in (
        read(level_2),
        read(codecs.BOM_UTF8 + MODEL.replace("\n", "\r\n").encode()),
        read(MODEL.partition("\n")[2]),
        read(gzip.compress(MODEL.encode()), "model.xml.gz"),
    ):
        assert network.kinetics() == read(MODEL).kinetics()


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("log(2, 8) + log10(100) + ln(exponentiale)", 6),
        ("root(3, x^3) + sqrt(9) - -x", 7),
        ("(-x)^2 - 2^-1 + 1e-1 * 5", 4),
        ("piecewise(1, x > 2, 5, x == 2, 9)", 5),
        ("xor(x, 1 < x < 3) + 2 * !false + 4 * (x >= 2 && x != 3 || false)", 6),
        ("ceil(x / 3) + floor(-x / 3) + abs(-pi) * cos(0)", np.pi),
        (" + ".join(["x"] * 250), 500),
    ],
    ids=range(7),
)
def test_mathml_keeps_its_value(text, value):
    node = libsbml.readMathMLFromString(math(text))
    assert Formula(formula_text(node, str, {}))({"x": 2.0}) == pytest.approx(value)


PRIORITY = f"<priority>{math('1')}</priority>"
RANDOM = '<annotation><distribution xmlns="http://sbml.org/annotations/distribution"/></annotation>'
COMP = 'xmlns:comp="http://www.sbml.org/sbml/level3/version1/comp/version1" comp:required="true" level="3"'


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"scaled">', f'"scaled">{RANDOM}', "'decay' calls scaled, which stands for a random draw"),
        ('fast="false"', 'fast="true"', "'decay' is fast"),
        ('stoichiometry="2"', 'stoichiometry="1.5"', "'supply' needs a fixed whole number"),
        ("assignmentRule", "rateRule", "rateRule 'total' changes a value continuously"),
        (DECAY, math("X * time"), "the rate of decay: .* smoothly with time"),
        (DECAY, math("delay(X, 1)"), "'decay' uses delay"),
        (DECAY, math("supply"), "'decay' uses 'supply', which is no species"),
        (RULE, math("sin(time)"), "the value of total, .* smoothly with time"),
        (PULSE, event("late", "X < 3", "B", "1", f"<delay>{math('2')}</delay>"), "'late' has a delay"),
        (PULSE, event("wave", "sin(time) > 0", "B", "1"), "'wave', .* smoothly"),
        (
            PULSE,
            "".join(event(x, "X < 3", "B", "1", PRIORITY) for x in "ab"),
            "'b' has the priority of another",
        ),
        (PULSE, PULSE + event("grow", "X < 3", "cell", "4"), "'pulse' sets a concentration"),
        ('size="2" ', "", "'total' needs the value of 'cell'"),
        ('initialConcentration="15"', 'initialConcentration="1.2"', "'X' starts with the amount 2.4"),
        ('size="2"', 'size="1e-15"', "'X' starts with the amount 1.5e-14"),
        ('initialConcentration="15"', "", "'X' has no initial amount"),
        ('<model id="m"', '<model id="m" conversionFactor="k"', "'m' has a conversionFactor"),
        ('level="3"', COMP, "the package 'comp'"),
        (MODEL, '<COPASI versionMajor="4"><Model/></COPASI>', "XML, but not SBML"),
        ("</model></sbml>", "", r"model\.xml: line \d+ is not valid SBML"),
    ],
    ids=range(20),
)
def test_what_cannot_be_simulated_is_refused_by_its_id(read, old, new, message):
    assert old in MODEL
    with pytest.raises(ValueError, match=message):
        read(MODEL.replace(old, new))


def with_parameter(name, rule):
    """The model with a further parameter, which follows a rule."""
    text = MODEL.replace(
        "</listOfParameters>", f'<parameter id="{name}" constant="false"/></listOfParameters>'
    )
    own = f'<assignmentRule variable="{name}">{math(rule)}</assignmentRule>'
    return text.replace("</listOfRules>", own + "</listOfRules>")


@pytest.mark.parametrize("level", [2, 3])
@pytest.mark.parametrize(
    ("law", "is_net"),
    [
        ("k * X", False),
        ("k * X * (X - 1) / 2", False),
        ("X * exp(-Y) * piecewise(1, X - Y > 2, 0)", False),
        ("k * X - Y", True),
        ("k * (X - 1)", True),
        ("X * (1 - Y / X) / (1 + X)", True),
        ("X + -1 * Y", True),
        ("cell * flux", True),
    ],
)
def test_a_reversible_reaction_is_refused_only_if_its_law_may_be_a_net_rate(read, law, is_net, level):
    text = with_parameter("flux", "X - Y").replace(DECAY, math(law))
    document = libsbml.readSBMLFromString(text.replace('reversible="false"', 'reversible="true"'))
    assert level == 3 or document.setLevelAndVersion(2, 4, False)
    if is_net:
        with pytest.raises(ValueError, match="'decay' is reversible"):
            read(libsbml.writeSBMLToString(document))
    else:
        assert read(libsbml.writeSBMLToString(document)).kinetics() == read(text).kinetics()


def test_a_species_that_no_reaction_changes_keeps_any_amount(read):
    tiny = read(MODEL.replace('initialAmount="0.3"', 'initialAmount="1e-15"'))
    assert tiny.parameters["food"].base == 1e-15
    assigned = f'<initialAssignment symbol="B">{math("k / 4")}</initialAssignment></listOfInitialAssignments>'
    assert read(MODEL.replace("</listOfInitialAssignments>", assigned)).parameters["B"].base == 0.75
    assert read(MODEL.replace(PULSE, event("pulse", "time >= 1", "B", "0.1"))).parameters["B"].base == 3


def test_moles_give_a_warning(read):
    unit = '<unit kind="mole" exponent="1" scale="-3" multiplier="1"/>'
    units = f'<listOfUnitDefinitions><unitDefinition id="mmol"><listOfUnits>{unit}</listOfUnits>'
    for model in (
        'substanceUnits="mole">',
        f'substanceUnits="mmol">{units}</unitDefinition></listOfUnitDefinitions>',
    ):
        with pytest.warns(UserWarning, match="measures X in moles"):
            read(MODEL.replace('<model id="m">', f'<model id="m" {model}'))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "trigger"), [("time", "t >= 1"), ("(time + 1) / 4", "0.5 <= t"), ("60 * time", "t >= 60")]
)
def test_a_parameter_may_measure_the_time(read, rule, trigger):
    network = read(with_parameter("t", rule).replace(PULSE, event("pulse", trigger, "B", "3")))
    assert simulate(network, 2, times=[0.999, 1], seed=1).states["B"].tolist() == [[3, 6]]


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError):
        read_sbml(tmp_path / "none.xml")
