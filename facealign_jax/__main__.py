from facealign_jax.cli.main import main

main()
