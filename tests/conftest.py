def pytest_addoption(parser):
    parser.addoption(
        "--update", action="store_true", help="rewrite the expectations of the rules' file tests"
    )
    parser.addoption("--programs", type=int, default=150, help="how many random programs to try")
    parser.addoption("--first-seed", type=int, default=0, help="the seed of the first random program")
