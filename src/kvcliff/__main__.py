from kvcliff.cli import main

main()
