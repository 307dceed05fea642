"""Estimates and intervals for three simple policies, from a real log.

The columns are action, reward and propensity, or item_id, click and propensity_score as in the
Open Bandit Dataset (Saito et al. 2021). Other columns are ignored.
"""

import warnings

import numpy as np
from _figures import command_line, panels
from _tables import LOG

import jaxbounds as jb

DELTA = 0.05


def main() -> None:
    options = command_line(__file__, __doc__, file=LOG)
    log, arms = options.file, np.arange(options.file.num_arms)
    targets = {"uniform": arms >= 0, "rising with the arm": arms + 1, "always arm 0": arms == 0}
    print(f"{log}, with mean reward {log.rewards.mean():.4g}.")
    print(f"The intervals hold together with probability {1 - DELTA:.0%}.")

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # the certificate's note repeats it
        values = {
            name: jb.offline.evaluate(log, shares / shares.sum(), delta=DELTA / len(targets))
            for name, shares in targets.items()
        }
    for name, value in values.items():
        print(f"\n{name}\n  {value}\n  {value.certificates[0].note}".rstrip())

    with panels(options.plot, 1) as (axes,):
        names, columns = list(values), [(v.lower, v.upper, v.ips, v.snips) for v in values.values()]
        lower, upper, ips, snips = np.transpose(columns)
        axes.hlines(names, lower, upper, "0.6", linewidth=4, label="interval")
        axes.plot(ips, names, "o", label="IPS")
        axes.plot(snips, names, "x", label="SNIPS")
        axes.set_ylim(len(names) + 0.2, -0.5)
        axes.set_xscale("symlog", linthresh=1e-3)
        axes.set(title="Policy values", xlabel="mean reward", xlim=(-1e-4, max(1, ips.max())))


if __name__ == "__main__":
    main()
