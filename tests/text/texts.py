"""Generated log lines, texts and embeddings."""

import json
from random import Random

import numpy as np

SYLLABLES = [a + b for a in "bdfgklmnprstvz" for b in "aeiou"]


def name(random, syllables=3):
    return "".join(random.choices(SYLLABLES, k=syllables))


def address(random):
    return ".".join(str(random.randrange(256)) for _ in range(4))


def han(random, low=2, high=3):
    return "".join(
        random.choices("张王李赵刘陈杨黄周吴伟芳娜敏静丽强磊军洋", k=random.randint(low, high))
    )


def java_trace(random, exception):
    frames = (
        f"\n\tat com.shop.{name(random)}.{name(random).title()}.run(Main.java:{n})"
        for n in range(random.randint(1, 200))
    )
    return f"Request failed\njava.lang.{exception}: no value{''.join(frames)}\n\t... 12 more"


def python_trace(random, exception):
    frames = (
        f'\n  File "/app/{name(random)}.py", line {n}, in {name(random)}\n    x = {name(random)}()'
        for n in range(random.randint(1, 200))
    )
    return f"Traceback (most recent call last):{''.join(frames)}\n{exception}: no such item"


def payload(random):
    fields = {"user": name(random), "ok": random.random() < 0.5, "n": random.randrange(99)}
    if random.random() < 0.5:
        fields["items"] = [{"sku": name(random)} for _ in range(random.randrange(4))]
    return json.dumps(fields)


# Each makes lines of one pattern.
KINDS = {
    "name": lambda r: f"Failed password for {name(r)} from {address(r)} port {r.randrange(65536)}",
    "longer": lambda r: f"Failed password for invalid user {name(r)} from {address(r)} port 22",
    "first word": lambda r: f"{name(r)} logged in",
    "opposite": lambda r: f"{name(r)} logged out",
    "last word": lambda r: f"[main] shop.web.Handler INFO login accepted for {name(r)}",
    "two names": lambda r: f"mail from {name(r)} to {name(r)} is in the queue",
    "neighbours": lambda r: f"changed the owner of the file to {name(r)}:{name(r)}",
    "full name": lambda r: (
        f"Order placed by {' '.join(name(r).title() for _ in range(r.randint(1, 3)))} at the desk"
    ),
    "phrase": lambda r: (
        f'Search for "{" ".join(name(r) for _ in range(r.randint(1, 7)))}" took {r.random():.2f} ms'
    ),
    "hexadecimal": lambda r: f"cache entry {''.join(r.choices('abcdef01', k=8))} was dropped",
    "path": lambda r: f"cannot open /srv/{name(r)}/{name(r)}.txt: no such file",
    "host": lambda r: f"lookup of {name(r)}.{name(r)}.example.org is done",
    "units": lambda r: f"Sent {r.randrange(999)} {r.choice(['B', 'KB', 'MB'])} in one piece",
    "list": lambda r: f"deleting blocks {' '.join(f'blk_{n}' for n in range(r.randint(1, 30)))}",
    "json": lambda r: f"webhook received {payload(r)}",
    "json login": lambda r: json.dumps({"event": "login", "user": name(r), "via": "web"}),
    "json logout": lambda r: json.dumps({"event": "logout", "user": name(r), "via": "web"}),
    "java": lambda r: java_trace(r, "NullPointerException"),
    "other java": lambda r: java_trace(r, "IllegalStateException"),
    "python": lambda r: python_trace(r, "KeyError"),
    "other python": lambda r: python_trace(r, "IndexError"),
    "chinese": lambda r: f"用户{han(r)}登录成功，耗时{r.randrange(999)}毫秒",  # noqa: RUF001
    "other chinese": lambda r: f"用户{han(r)}登录失败，耗时{r.randrange(999)}毫秒",  # noqa: RUF001
    "japanese": lambda r: (
        f"ユーザー{''.join(r.choices('カキクケコナニヌネマミムメモ', k=3))}がログインしました"
    ),
    "thai": lambda r: f"ผู้ใช้{''.join(r.choices('กขคงจฉชซ', k=4))}เข้าสู่ระบบแล้ว",
    "cyrillic": lambda r: f"Пользователь {''.join(r.choices('бгджзлмнпф', k=6))} вошёл в систему",
}


def log(count, seed=0, kinds=KINDS):
    """Lines of mixed kinds, and each one's kind."""
    random = Random(seed)
    chosen = random.choices(list(kinds), k=count)
    return [KINDS[kind](random) for kind in chosen], chosen


def noise(count, seed=0, words=8):
    random = Random(seed)
    return [" ".join(name(random, 4) for _ in range(words)) for _ in range(count)]


def stories(topics, seed=0):
    """For each topic, a text with five of its twelve words and three that all topics have."""
    random = Random(seed)
    texts = []
    for topic in topics:
        words = [*random.sample(words_of_story(topic), 5), *random.sample(COMMON_WORDS, 3)]
        random.shuffle(words)
        texts.append(" ".join(words))
    return texts


def words_of_story(topic):
    random = Random(f"story {topic}")
    return [name(random, 4) for _ in range(12)]


COMMON_WORDS = ["the", "a", "of", "is", "in", "to"]


def embeddings(topics, seed=0, dimensions=100, offset=0.0):
    """A topic's vectors have a cosine of about 0.7. `offset` is what all vectors share."""
    centres = np.random.default_rng(99).normal(size=(200, dimensions))
    scatter = np.random.default_rng(seed).normal(size=(len(topics), dimensions))
    return centres[topics] + 0.65 * scatter + offset * centres[-1]


def mixed(count, topics, seed=0):
    return np.random.default_rng(seed).integers(topics, size=count).tolist()


def replay(changes, alive=()):
    """The clusters that the changes leave alive. No id may come twice, or be used once gone."""
    alive, ever = set(alive), set(alive)
    for change in changes:
        if change.kind == "born":
            assert change.cluster not in ever
            alive.add(change.cluster)
            ever.add(change.cluster)
        assert {change.cluster, *change.others} <= alive
        alive -= {change.cluster} if change.kind == "died" else set(change.others)
    return alive
