"""An airline sells 100 tickets for 99 seats. Bounds the chance that everyone comes."""

import numpy as np
from _figures import command_line, panels

import jaxbounds as jb

TICKETS, RATE, BOOKINGS = 100, 0.95, 10_000


def known_rate() -> dict[str, float]:
    return {
        "known rate, Markov": jb.concentration.markov_tail(TICKETS, moment=RATE * TICKETS),
        "known rate, Hoeffding": jb.concentration.hoeffding_tail(1 - RATE, n=TICKETS),
        "known rate, exact": RATE**TICKETS,
    }


def unknown_rate(rates: np.ndarray) -> dict[str, np.ndarray]:
    """Bounds, at each true rate, the chance of both the past attendance and a full flight."""
    past = jb.concentration.hoeffding_tail(rates - RATE, n=BOOKINGS)
    return {
        "unknown rate, Hoeffding twice": past
        * jb.concentration.hoeffding_tail(1 - rates, n=TICKETS),
        "unknown rate, Hoeffding and exact": past * rates**TICKETS,
        "unknown rate, kl and exact": np.exp(-BOOKINGS * jb.binary_kl(RATE, rates))
        * rates**TICKETS,
    }


def random_split() -> dict[str, float]:
    """Bounds the chance that, of all the bookings, the flight gets only those who attend."""
    total, attended = BOOKINGS + TICKETS, round(RATE * BOOKINGS) + TICKETS
    log_ways = jb.information.log_binomial(TICKETS, n=[attended, total])
    return {
        "random split, with replacement": (attended / total) ** TICKETS,
        "random split, exact": np.exp(log_ways[0] - log_ways[1]),
    }


def main() -> None:
    rates = np.linspace(RATE, 0.97, 2001)
    curves = unknown_rate(rates)
    chances = known_rate() | {name: curve.max() for name, curve in curves.items()} | random_split()

    with panels(command_line(__file__, __doc__).plot, 2) as (left, right):
        for name, chance in chances.items():
            print(f"{name:36}{chance:.4g}")
        bars = left.barh(list(chances), np.array(list(chances.values())), log=True)
        left.bar_label(bars, fmt="%.3g", padding=2, fontsize="small")
        left.set(title="Everyone comes", xlabel="bound on the probability", xlim=(1e-3, 3))
        left.invert_yaxis()
        for name, curve in curves.items():
            right.semilogy(rates, curve, label=name.removeprefix("unknown rate, "))
        right.set(title="At each unknown rate", xlabel="true attendance rate", ylim=(1e-6, 2))
        right.set(ylabel="bound on the joint probability", xticks=[0.95, 0.96, 0.97])


if __name__ == "__main__":
    main()
