package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
)

const theirs = "Kafka"

var (
	logRecords = flag.Int("records", 10_000_000, "how many records the kafka suite produces, over a tenth as many keys; each takes 150 bytes of memory")
	toCompact  = flag.String("compact", "", "in place of the kafka suite, compact this DIR/TOPIC and print the time taken (for the command's own use)")
)

var kafkaRows = []row{
	{"produce", "produce, batches of 125, five in flight, interval flush", perSecond, theirs},
	{"produce-64", "produce, 64 connections, one record each, `flush.messages=1`", perSecond, theirs},
	{"fetch", "fetch, 1 MiB at a time", bytesPerSecond, theirs},
	// The first time that foldlog sends a batch, it checks its checksum. Kafka never does.
	{"fetch-again", "the same, a second time", bytesPerSecond, theirs},
	{"clean", "one full cleaning of that log, one cleaner thread", perSecond, theirs},
}

// runKafka measures foldlog serve beside a real Kafka.
func runKafka(dir string) (table string, err error) {
	if *toCompact != "" {
		return compactHere(*toCompact)
	}
	if *logRecords <= 0 || *logRecords%requestRecords != 0 {
		return "", fmt.Errorf("-records must be a positive multiple of %d", requestRecords)
	}
	dir, err = filepath.Abs(dir)
	if err != nil { // The compiler runs elsewhere.
		return "", err
	}
	// An interrupted run still stops its servers and removes its gigabytes.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	all := []string{ours, theirs}
	names := slices.DeleteFunc(slices.Clone(all), func(name string) bool { return !chosen(name, all) })
	brokers := map[string]broker{}
	if slices.Contains(names, ours) {
		brokers[ours], err = buildFoldlog(ctx, dir)
		if err != nil {
			return "", err
		}
	}
	if slices.Contains(names, theirs) {
		kafka, launchErr := launchKafka(dir)
		if launchErr != nil {
			return "", launchErr
		}
		defer func() { err = errors.Join(err, kafka.cluster.Close()) }()
		brokers[theirs] = kafka
	}
	measured, err := takeTurns(ctx, names, brokers)
	if ctx.Err() != nil {
		return "", context.Cause(ctx)
	}
	return comparison(kafkaRows, names, measured), err
}

func takeTurns(ctx context.Context, names []string, brokers map[string]broker) (samples, error) {
	data, err := newWorkload(*logRecords)
	if err != nil {
		return nil, err
	}
	if kafka := brokers[theirs]; kafka != nil {
		if _, err := runBroker(ctx, "warming "+theirs, kafka, data); err != nil {
			return nil, err
		}
	}
	measured := samples{}
	for round := range *rounds {
		for i := range names {
			name := names[(i+round)%len(names)]
			f, err := runBroker(ctx, name, brokers[name], data)
			if err != nil {
				return nil, err
			}
			measured.add(name+"/", f)
		}
	}
	return measured, nil
}

// runBroker is one broker's turn: every trial, each on a new topic.
func runBroker(ctx context.Context, name string, b broker, data *workload) (figures, error) {
	f := figures{}
	for _, t := range brokerTrials {
		s := &brokerSubject{broker: b, topic: t.topic, data: data, figures: f}
		err := b.start(ctx)
		if err == nil {
			err = s.create(ctx, t.settings)
		}
		if err == nil {
			err = t.run(s, ctx)
		}
		if err = errors.Join(err, b.discard(ctx, t.topic)); err != nil {
			return nil, fmt.Errorf("%s, topic %s: %w", name, t.topic, err)
		}
	}
	fmt.Fprintln(os.Stderr, name, f)
	return f, nil
}
