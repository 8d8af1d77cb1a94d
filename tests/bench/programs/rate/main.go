// Prints the events a second of a bare stub and of the SDK, in turn.
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strconv"
	"time"

	"threadkeep"
	pb "threadkeep/gen/threadkeep/v1"
)

func main() {
	client, _ := threadkeep.New(os.Args[1], threadkeep.Options{})
	rounds, _ := strconv.Atoi(os.Args[3])
	for round := range 2 * rounds {
		request, count, began := &pb.RunRequest{ThreadId: rand.Text(), Text: os.Args[2]}, 0, time.Now()
		if round%2 == 1 {
			for response := range client.Run(context.Background(), request) {
				count += len(response.Events)
			}
		} else {
			stream, _ := client.Runs.Run(context.Background(), request)
			for response, err := stream.Recv(); err == nil; response, err = stream.Recv() {
				count += len(response.Events)
			}
		}
		fmt.Println(float64(count) / time.Since(began).Seconds())
	}
}
