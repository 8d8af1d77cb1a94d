// Times calls through the SDK. `interfaces.Sdk` describes the lines that it reads and prints.
package main

import (
	"bufio"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"iter"
	"os"
	"path"
	"reflect"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"threadkeep"
	pb "threadkeep/gen/threadkeep/v1"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func collect[T proto.Message](stream iter.Seq2[T, error]) (all []proto.Message) {
	for response, err := range stream {
		all = append(all, must(response, err))
		if watched, ok := any(response).(*pb.WatchThreadResponse); ok && len(watched.Events) > 0 {
			break
		}
	}
	return all
}

func call(client *threadkeep.Client, stub reflect.Value, message proto.Message) (all []proto.Message) {
	ctx := context.Background()
	switch request := message.(type) {
	case *pb.RunRequest:
		return collect(client.Run(ctx, request))
	case *pb.SnapshotRequest:
		return collect(client.Snapshot(ctx, request))
	case *pb.WatchThreadRequest:
		return collect(client.Watch(ctx, request))
	case *pb.ReadFileRequest:
		stream := must(client.Files.ReadFile(ctx, request))
		for part, err := stream.Recv(); err != io.EOF; part, err = stream.Recv() {
			all = append(all, must(part, err))
		}
		return all
	}
	results := stub.Call([]reflect.Value{reflect.ValueOf(ctx), reflect.ValueOf(message)})
	err, _ := results[1].Interface().(error)
	return append(all, must(results[0].Interface().(proto.Message), err))
}

func main() {
	client, lines := must(threadkeep.New(os.Args[1], threadkeep.Options{})), bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, 1<<26)
	for lines.Scan() {
		name, data, _ := strings.Cut(lines.Text(), " ")
		var stub reflect.Value
		for _, service := range []any{client.Runs, client.History, client.Queue, client.Files} {
			if found := reflect.ValueOf(service).MethodByName(path.Base(name)); found.IsValid() {
				stub = found
			}
		}
		request := reflect.New(stub.Type().In(1).Elem()).Interface().(proto.Message)
		must(0, proto.Unmarshal(must(base64.StdEncoding.DecodeString(data)), request))
		began := time.Now()
		responses := call(client, stub, request)
		words := []any{time.Since(began).Seconds() * 1000}
		for _, response := range responses {
			words = append(words, base64.StdEncoding.EncodeToString(must(proto.Marshal(response))))
		}
		fmt.Println(words...)
	}
}
