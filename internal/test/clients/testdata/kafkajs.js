// kafkajs.js produce|consume ADDRESS
const fs = require("fs");
const { Kafka } = require("kafkajs");

const [role, address] = process.argv.slice(2);
const kafka = new Kafka({ brokers: [address], logCreator: () => ({ log }) => console.error(log) });

async function produce() {
  const lines = fs.readFileSync(0, "utf8").trim().split("\n");
  const producer = kafka.producer();
  await producer.connect();
  await producer.send({ topic: "t", messages: lines.map((line) => ({ key: line, value: line })) });
  await producer.disconnect();
}

async function consume() {
  const consumer = kafka.consumer({ groupId: "g" });
  process.once("SIGTERM", () => consumer.disconnect().then(() => process.exit(0)));
  await consumer.connect();
  await consumer.subscribe({ topics: ["t"], fromBeginning: true });
  await consumer.run({ eachMessage: async ({ message }) => console.log(message.value.toString()) });
}

({ produce, consume })[role]();
