"""What the next turn of a conversation costs, as more conversations take turns at one model."""

import random
import statistics
import time

from bench.measuring import new_daemon, verdict

FEW, MANY, ROUNDS, OPENING_WORDS, TARGET = 8, 64, 3, 250, 1.5
WORDS = ["river", "stone", "market", "winter", "letter", "garden", "engine", "window", "harbour", "candle", "bridge"]


def take_turn(client, model, messages, question):
    """Adds the question and its answer to the messages, and returns the seconds that it took."""
    messages.append({"role": "user", "content": question})
    start = time.monotonic()
    client.send("run", model=str(model), job={"task": "ask", "messages": messages, "max_tokens": 1})
    events = client.until("over", "refused")
    seconds = time.monotonic() - start
    assert not [event["error"] for event in events if "error" in event]
    answer = b"".join(event["bytes"] for event in events if event["type"] == "text")
    messages.append({"role": "assistant", "content": answer.decode()})
    return seconds


def seconds_per_turn(model, count):
    chance, conversations = random.Random(count), [[] for _ in range(count)]
    with new_daemon() as daemon:
        for messages in conversations:
            take_turn(daemon.client, model, messages, " ".join(chance.choices(WORDS, k=OPENING_WORDS)))
        turns = [messages for _ in range(ROUNDS) for messages in conversations]
        return statistics.median(take_turn(daemon.client, model, messages, "And why?") for messages in turns)


def measure_conversations(model):
    few, many = seconds_per_turn(model.absolute(), FEW), seconds_per_turn(model.absolute(), MANY)
    print(
        f"\nfirst token of a turn: {1000 * few:.0f} ms with {FEW} conversations and {1000 * many:.0f} ms with {MANY}, "
        f"{many / few:.2f} times as long ({TARGET}: {verdict(many < TARGET * few)})"
    )
