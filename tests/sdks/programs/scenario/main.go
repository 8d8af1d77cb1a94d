// Send, rejoin, queue, stop and roll back. Prints the texts that it was given, one a line.
package main

import (
	"context"
	"fmt"
	"iter"
	"os"

	"threadkeep"
	pb "threadkeep/gen/threadkeep/v1"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func lastText[R interface{ GetEvents() []*pb.Event }](responses iter.Seq2[R, error], stop func()) (text string) {
	for response, err := range responses {
		for _, event := range must(response, err).GetEvents() {
			for _, message := range event.GetMessagesSnapshot().GetMessages() {
				if text = ""; message.Role == "assistant" {
					text = message.GetContent()
				}
			}
			text += event.GetTextMessageContent().GetDelta()
		}
		if stop != nil && len(text) > 200 {
			stop()
			stop = nil
		}
	}
	return text
}

func main() {
	ctx := context.Background()
	client := must(threadkeep.New(os.Args[1], threadkeep.Options{Token: threadkeep.StaticToken(os.Args[2])}))
	fmt.Println(lastText(client.Run(ctx, &pb.RunRequest{ThreadId: "t", Text: "long"}), nil))
	for _, text := range []string{"endless", "queued"} {
		must(client.Queue.Enqueue(ctx, &pb.EnqueueRequest{ThreadId: "t", Text: text}))
	}
	stop := func() { must(client.Runs.CancelRun(ctx, &pb.CancelRunRequest{ThreadId: "t"})) }
	fmt.Println(lastText(client.Snapshot(ctx, &pb.SnapshotRequest{ThreadId: "t"}), stop))
	page := must(client.History.ListMessages(ctx, &pb.ListMessagesRequest{ThreadId: "t"}))
	must(client.History.Rollback(ctx, &pb.RollbackRequest{ThreadId: "t", MessageId: page.Messages[2].Message.Id}))
	queue := must(client.Queue.ListQueue(ctx, &pb.ListQueueRequest{ThreadId: "t"}))
	must(client.Queue.SendNow(ctx, &pb.SendNowRequest{ThreadId: "t", ItemId: queue.Items[0].Id}))
	fmt.Println(lastText(client.Snapshot(ctx, &pb.SnapshotRequest{ThreadId: "t"}), nil))
	_, err := client.Queue.RemoveItem(ctx, &pb.RemoveItemRequest{ThreadId: "t", ItemId: "nothing"})
	fmt.Println(threadkeep.Reason(err))
}
