from tsad_jax.cli.main import main

main()
