"""confluent.py produce|consume ADDRESS [NAME=VALUE...]"""
import signal
import sys

from confluent_kafka import Consumer, KafkaException, Producer

role, address, *properties = sys.argv[1:]
config = {"bootstrap.servers": address, **dict(p.split("=", 1) for p in properties)}


def check(error, _message=None):
    if error:
        raise KafkaException(error)


if role == "produce":
    producer = Producer(config)
    for line in sys.stdin.read().split():
        producer.produce("t", key=line, value=line, on_delivery=check)
    producer.flush()
else:
    stopped = []
    signal.signal(signal.SIGTERM, lambda *_: stopped.append(True))
    consumer = Consumer({"group.id": "g", "auto.offset.reset": "earliest", **config})
    consumer.subscribe(["t"])
    while not stopped:
        message = consumer.poll(0.1)
        if message is not None:
            check(message.error())
            print(message.value().decode(), flush=True)
    consumer.close()
