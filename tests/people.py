"""Made-up people, whose names are random syllables, and the slips of typing them again."""

import random

import pandas as pd

FIELDS = ["phone", "born", "city"]
FLAGS = [word for name in FIELDS for word in ("--field", name)]
_SYLLABLES = ["ka", "lo", "mi", "ru", "te", "sa", "vo", "no", "pi", "lu", "ze", "da"]


def made_up_people(count, seed=0):
    """Few enough names that some people share one."""
    chance = random.Random(seed)

    def words(count, syllables):
        return ["".join(chance.choices(_SYLLABLES, k=syllables)).title() for _ in range(count)]

    first_names, surnames, cities = words(30, 2), words(60, 3), words(25, 4)
    rows = [
        {
            "key": f"p{row}",
            "name": f"{chance.choice(first_names)} {chance.choice(surnames)}",
            "phone": f"({chance.randint(200, 999)}) {chance.randint(200, 999)}-{chance.randint(1000, 9999)}",
            "born": f"{chance.randint(1940, 2005)}-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}",
            "city": chance.choice(cities),
        }
        for row in range(count)
    ]
    return pd.DataFrame(rows)


def retyped(people, seed, noise=0.15):
    chance = random.Random(seed)

    def retype(person):
        name, phone = person["name"], person["phone"].replace("(", "+1 ").replace(")", "")
        if chance.random() < 3 * noise:
            slip = chance.randrange(1, len(name))
            name = name[:slip] + name[slip + 1 :]
        return {
            "key": f"{person['key']}-{seed}",
            "name": name,
            "phone": "" if chance.random() < noise else phone,
            "born": "" if chance.random() < noise else person["born"],
            "city": "Elsewhere" if chance.random() < noise else person["city"].upper(),
        }

    return pd.DataFrame(map(retype, people.to_dict("records")), index=people.index)


def two_tables(rows, common, noise=0.15):
    """Two tables with `common` people in both, and the pairs of their keys."""
    people = made_up_people(2 * rows - common)
    left = people[:rows].copy()
    right = retyped(people[rows - common :], 1, noise).sample(frac=1, random_state=0).reset_index(drop=True)
    return (left, right), {(key, f"{key}-1") for key in left.key[rows - common :]}


def links_of(pairs):
    return set(zip(pairs.left_id, pairs.right_id, strict=True))


def f1(found, truth):
    return 2 * len(found & truth) / (len(found) + len(truth))
