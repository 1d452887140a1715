from zombi_jax.cli.app import main

main()
