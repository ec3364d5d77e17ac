//go:build unix

package clients

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"
)

// runGoClient does what the scripts in testdata do. A producer writes each line of its input as the key
// and the value of a record in topic t. A consumer prints the values in group g, until SIGTERM.
func runGoClient(role, address string) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	input, err := io.ReadAll(os.Stdin)
	if err == nil {
		err = map[string]func(ctx context.Context, address string, lines []string) error{
			"franz-go produce": franzProduce, "franz-go consume": franzConsume,
			"sarama produce": saramaProduce, "sarama consume": saramaConsume,
			"kafka-go produce": kafkaGoProduce, "kafka-go consume": kafkaGoConsume,
		}[role](ctx, address, strings.Fields(string(input)))
	}
	if err != nil {
		log.Fatal(err)
	}
}

func franzProduce(ctx context.Context, address string, lines []string) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.DefaultProduceTopic("t"))
	if err != nil {
		return err
	}
	defer client.Close()
	var records []*kgo.Record
	for _, line := range lines {
		records = append(records, kgo.KeyStringRecord(line, line))
	}
	return client.ProduceSync(ctx, records...).FirstErr()
}

func franzConsume(ctx context.Context, address string, _ []string) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(address), kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"))
	if err != nil {
		return err
	}
	defer client.Close()
	for ctx.Err() == nil {
		// It commits what it has polled only once it polls again.
		poll, cancel := context.WithTimeout(ctx, time.Second)
		client.PollFetches(poll).EachRecord(func(r *kgo.Record) { fmt.Println(string(r.Value)) })
		cancel()
	}
	return nil
}

func saramaProduce(_ context.Context, address string, lines []string) error {
	producer, err := sarama.NewSyncProducer([]string{address}, nil)
	if err != nil {
		return err
	}
	var messages []*sarama.ProducerMessage
	for _, line := range lines {
		messages = append(messages, &sarama.ProducerMessage{Topic: "t", Key: sarama.StringEncoder(line), Value: sarama.StringEncoder(line)})
	}
	return errors.Join(producer.SendMessages(messages), producer.Close())
}

type saramaPrinter struct{}

func (saramaPrinter) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaPrinter) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (saramaPrinter) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		fmt.Println(string(message.Value))
		session.MarkMessage(message, "")
	}
	return nil
}

func saramaConsume(ctx context.Context, address string, _ []string) error {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	group, err := sarama.NewConsumerGroup([]string{address}, "g", config)
	if err != nil {
		return err
	}
	for ctx.Err() == nil {
		if err := group.Consume(ctx, []string{"t"}, saramaPrinter{}); err != nil {
			log.Print(err)
			time.Sleep(time.Second)
		}
	}
	return group.Close()
}

func kafkaGoProduce(ctx context.Context, address string, lines []string) error {
	writer := &kafkago.Writer{Addr: kafkago.TCP(address), Topic: "t"}
	var messages []kafkago.Message
	for _, line := range lines {
		messages = append(messages, kafkago.Message{Key: []byte(line), Value: []byte(line)})
	}
	return errors.Join(writer.WriteMessages(ctx, messages...), writer.Close())
}

func kafkaGoConsume(ctx context.Context, address string, _ []string) error {
	reader := kafkago.NewReader(kafkago.ReaderConfig{Brokers: []string{address}, GroupID: "g", Topic: "t"})
	for ctx.Err() == nil {
		message, err := reader.ReadMessage(ctx)
		if err != nil {
			log.Print(err)
			continue
		}
		fmt.Println(string(message.Value))
	}
	return reader.Close()
}
