from bayes_ucbdqn.cli import main

if __name__ == "__main__":
    main()
