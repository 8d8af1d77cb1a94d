// Uses each helper of a thread's handle, and prints what it gave.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	"threadkeep"
	pb "threadkeep/gen/threadkeep/v1"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	ctx, client := context.Background(), must(threadkeep.New(os.Args[1], threadkeep.Options{}))
	thread := client.Thread("t", "ann")
	printAnswer := func(run *threadkeep.RunStream, err error) { fmt.Println(must(must(run, err).Wait()).Text) }

	fmt.Println(must(thread.Ask(ctx, "hi")))
	must(thread.Send(ctx, "unread")).Close()
	fmt.Println(must(thread.Wait(ctx, "")).Text)
	var parts []string
	for part, err := range must(thread.Send(ctx, "two")).Text() {
		parts = append(parts, strconv.Quote(must(part, err)))
	}
	fmt.Printf("[%s]\n", strings.Join(parts, ", "))
	for _, text := range []string{"fail", "ask"} {
		_, err := thread.Ask(ctx, text)
		fmt.Println(threadkeep.Reason(err))
	}
	printAnswer(thread.Approve(ctx, true, ""))
	for part, err := range must(thread.Send(ctx, "fail")).Text() {
		fmt.Println(part + threadkeep.Reason(err))
	}
	printAnswer(thread.Edit(ctx, "picture", "edited"))
	printAnswer(thread.Regenerate(ctx))
	for response, err := range client.WatchThreads(ctx, &pb.WatchThreadsRequest{UserId: "ann"}) {
		fmt.Println(must(response, err).Threads[0].Title)
		break
	}
	fmt.Println(must(client.Admin.GetUsage(ctx, &pb.GetUsageRequest{})).Total.FailedRuns)
}
