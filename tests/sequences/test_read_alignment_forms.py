"""Alignments as Clustal writes them, and as the users of PAML keep them."""

import pytest

from zombi_jax.io.alignments import records_of

RECORDS = [("wild pig", "GATTACAT"), ("cow", "GATC-CAT")]
FORMS = {
    "two blanks": "2 8\nwild pig  GAT TAC AT\ncow  ...C-...\n",
    "notes": "2 8\nwild pig  GATTACAT\ncow  GATC-CAT\n//end\n2 8\n",
    "prose": "2 8\n\nwild pig\nGATT\nACAT\n\ncow\nGATC\n-CAT\n\nData from a made-up farm,\nfor testing.\n",
    "numbers": "2 8\nwild pig\n1 GATT\n5 ACAT 8\ncow\n1 GATC\n5 -CAT 8\n",
    "interleaved": "2 8 I\nwild pig\ncow\n\n1\nGATT\n...C\n\n5\nACAT\n-...\n\nSome notes here.\n",
    "interleaved without numbers": "2 8 I\nwild pig\ncow\nGATT\n...C\nACAT\n-...\n",
    "genes by site": "2 8 G\nG 2\n1212\n1212\nwild pig  GATTACAT\ncow  GATC-CAT\n",
    "genes by length": "2 8 GI\nG 2 5 3\nwild pig\ncow\nGATTACAT\nGATC-CAT\n",
}


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_the_forms_of_paml(text):
    assert records_of(text) == RECORDS


@pytest.mark.parametrize(
    "first", ["CLUSTAL O(1.2.4) multiple sequence alignment", "MUSCLE (3.8) multiple sequence alignment"]
)
def test_clustal(first):
    blocks = "\n\n\npig   GATT\t4\ncow   GATC\t4\n      ***.\n\npig   ACAT 8\ncow   -CAT 7\n       ***\n"
    assert records_of(first + blocks) == [("pig", "GATTACAT"), ("cow", "GATC-CAT")]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("2 4\na  GATT\nb  GATC\n\nc  GATA\n", "does not fit"),
        ("2 4\na  gatt\nb  gatc\n\nthird one\ngata\n", "does not fit"),
        ("2 4\na  GATT\nb  GATC\n\n2 4\na  GATT\nb  GATA\n", "several alignments"),
        ("2 4 P\na  GATT\nb  GATC\n\n10 2 3 1\n", "site patterns"),
        ("CLUSTAL W\n\na GATT\nb GATC\n\na GA\n", "not aligned"),
    ],
)
def test_no_sequence_is_taken_for_a_note(text, words):
    with pytest.raises(ValueError, match=words):
        records_of(text)
