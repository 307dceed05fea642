"""Certifies a random forest from its own training set, and compares every bound that applies."""

from _figures import command_line, panels
from _tables import DATA
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split

import jaxbounds as jb

DELTA = 0.05


def main() -> None:
    options = command_line(__file__, __doc__, data=DATA, trees={"type": int, "default": 100})
    data = options.data or load_digits(return_X_y=True)
    x, test_x, y, test_y = train_test_split(*data, test_size=0.2, random_state=0)

    # Half-size bags leave any two trees more points in common, which the tandem bound needs.
    forest = RandomForestClassifier(options.trees, max_samples=0.5, random_state=0).fit(x, y)
    vote = jb.sklearn.certify_out_of_bag(forest, x, y, delta=DELTA)
    print(vote.certificate)
    print(f"On the test set it errs {1 - vote.score(test_x, test_y):.4f}.")
    print(f"The forest's own prediction errs {1 - forest.score(test_x, test_y):.4f}.\n")

    test = vote.predictions(test_x), test_y
    comparison = jb.vote.compare(vote.statistics, delta=DELTA, test=test)
    print(comparison)

    with panels(options.plot, 3) as (bounds, *weights):
        jb.plot.certificates(comparison.certificates, measured=comparison.test_errors, ax=bounds)
        bounds.set(title="Each bound, and its test error", xlabel="risk of the vote")
        for axes, name in zip(weights, ("first_order_upper", "tandem_upper"), strict=True):
            jb.plot.posterior(comparison.posteriors[name], top=12, ax=axes)
            axes.set(title=f"Weights by {name}", ylabel="tree")


if __name__ == "__main__":
    main()
