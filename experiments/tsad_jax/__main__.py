from tsad_jax.cli import main

main()
