// Records three runs. It writes a word for each line that it reads, and prints how each ended.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"

	"threadkeep"
	pb "threadkeep/gen/threadkeep/v1"
)

func main() {
	client, err := threadkeep.New(os.Args[1], threadkeep.Options{Token: threadkeep.StaticToken(os.Args[2])})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	lines, failure := bufio.NewScanner(os.Stdin), errors.New("a secret")

	answer := func(_ context.Context, run *threadkeep.Recording) error {
		fmt.Println(len(run.Input.Messages))
		for lines.Scan() && lines.Text() != "" {
			if lines.Text() == "fail" {
				return failure
			}
			if err := run.Text(lines.Text()); err != nil {
				return err
			}
		}
		return nil
	}
	for _, text := range []string{"U1", "U2", "U3"} {
		ended, err := client.Record(context.Background(), &pb.RecordStart{ThreadId: "t", Text: text}, answer)
		switch {
		case errors.Is(err, failure):
			fmt.Println("RAISED")
		case err != nil:
			log.Fatal(err)
		default:
			fmt.Println(strings.TrimPrefix(ended.Status.String(), "RUN_STATUS_"))
		}
	}
}
