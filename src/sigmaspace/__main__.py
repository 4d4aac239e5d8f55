from sigmaspace.cli import main

main()
