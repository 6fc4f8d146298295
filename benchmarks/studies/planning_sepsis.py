"""Survival in the ICU-Sepsis benchmark (github.com/icu-sepsis/icu-sepsis), with no discount."""

import argparse

import numpy as np

import fastelrl as fe

FIRST_TERMINAL_STATE = 713


def read(path, gamma: float) -> tuple[dict, np.ndarray]:
    """The arguments of `MDP`, and the clinicians' policy."""
    with np.load(path) as data:
        arguments = {"transitions": data["tx_mat"], "rewards": data["r_mat"], "gamma": gamma}
        terminal = np.arange(len(data["d_0"])) >= FIRST_TERMINAL_STATE
        return arguments | {"initial": data["d_0"], "terminal": terminal}, data["expert_policy"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="icu-sepsis.npz")
    arguments, expert_policy = read(parser.parse_args().path, 1.0)
    mdp = fe.MDP(**arguments)
    solution = fe.solve(mdp)
    print("| | Start value |\n|---|--:|")
    print(f"| Optimal, to {solution.error_bound:.0e} | {mdp.initial @ solution.values:.4f} |")
    for name, policy in (("Our policy", solution.policy), ("`expert_policy`", expert_policy)):
        print(f"| {name}, evaluated | {mdp.initial @ fe.evaluate(mdp, policy):.4f} |")


if __name__ == "__main__":
    main()
