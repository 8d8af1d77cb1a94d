package threadkeep

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	pb "threadkeep/gen/threadkeep/v1"
)

// The server's --reattach-timeout, by default.
const reattachTimeout = 60 * time.Second

// ErrStopped is what writing returns once the run is over, as when a user has stopped it.
var ErrStopped = errors.New("threadkeep: the run was stopped")

// A Recording is a run whose answer the caller writes. Writing never waits: all of it is kept, to
// be sent again if the connection breaks.
type Recording struct {
	RunID string
	// Input is what an agent would have been sent. Its messages are the conversation.
	Input *pb.RunAgentInput

	ticket  string
	started chan struct{}
	stop    context.CancelCauseFunc
	stopped context.Context

	mu      sync.Mutex
	written []*pb.RecordRunRequest
	// Closed, and replaced, whenever more is written.
	grown chan struct{}
}

// Record stores a message, and calls answer to write the answer. The context that answer gets is
// cancelled when the run is stopped. Record returns once the run's ending is stored.
//
// An error from answer fails the run and is returned, unless the run had been stopped.
func (c *Client) Record(ctx context.Context, start *pb.RecordStart, answer func(context.Context, *Recording) error) (*pb.RecordEnded, error) {
	start = withRequestID(start)
	start.RecorderId = rand.Text()
	run := &Recording{started: make(chan struct{}), grown: make(chan struct{})}
	run.stopped, run.stop = context.WithCancelCause(ctx)
	// A caller that gives up still has its run ended, with the text kept.
	connection, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()

	var ended *pb.RecordEnded
	var broken error
	over := make(chan struct{})
	go func() {
		defer close(over)
		ended, broken = run.talk(connection, c, start)
		run.stop(cmp.Or(broken, ErrStopped))
	}()
	select {
	case <-run.started:
	case <-over:
		return ended, broken
	case <-ctx.Done():
		return nil, ctx.Err()
	}

	err := answer(run.stopped, run)
	end := &pb.RecordEnd{Stopped: errors.Is(context.Cause(run.stopped), ErrStopped)}
	if end.Stopped {
		err = nil
	} else if err != nil {
		end.Error = "The backend failed." // Viewers get this, and an error may quote anything.
	}
	run.add(&pb.RecordRunRequest{End: end})
	<-over
	if err = cmp.Or(broken, err); err == nil && ended.GetStatus() == pb.RunStatus_RUN_STATUS_FAILED {
		err = fmt.Errorf("threadkeep: the run failed: %s %s", ended.ErrorCode, ended.ErrorMessage)
	}
	return ended, err
}

// Text adds text to the answer.
func (r *Recording) Text(text string) error {
	return r.write(&pb.RecordRunRequest{Text: text})
}

// Emit adds any AG-UI events.
func (r *Recording) Emit(events ...*pb.Event) error {
	return r.write(proto.CloneOf(&pb.RecordRunRequest{Events: events}))
}

func (r *Recording) write(request *pb.RecordRunRequest) error {
	if err := context.Cause(r.stopped); err != nil {
		return err
	}
	if _, err := proto.Marshal(request); err != nil { // Or it would break every connection.
		return err
	}
	r.add(request)
	return nil
}

func (r *Recording) add(request *pb.RecordRunRequest) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.written = append(r.written, request)
	close(r.grown)
	r.grown = make(chan struct{})
}

func (r *Recording) since(count int) ([]*pb.RecordRunRequest, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.written[count:], r.grown
}

// talk connects until the run has ended, or no instance has answered for too long.
func (r *Recording) talk(ctx context.Context, c *Client, start *pb.RecordStart) (*pb.RecordEnded, error) {
	deadline := time.Now().Add(c.timeout)
	for failures := 0; ; failures++ {
		ended, err := r.connect(ctx, c, start, func() {
			failures, deadline = 0, time.Now().Add(max(c.timeout, reattachTimeout))
		})
		if ended != nil {
			return ended, nil
		}
		if !(r.ticket != "" || mayPass(err)) || time.Now().After(deadline) || !pause(ctx, failures) {
			return nil, err
		}
	}
}

func (r *Recording) connect(ctx context.Context, c *Client, start *pb.RecordStart, answered func()) (*pb.RecordEnded, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	first := []*pb.RecordRunRequest{{Start: start}}
	known, _ := r.since(0)
	if r.ticket != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "threadkeep-ticket", r.ticket)
		first = append(known[:len(known):len(known)], &pb.RecordRunRequest{CaughtUp: true})
	}
	stream, err := c.Runs.RecordRun(ctx)
	if err != nil {
		return nil, err
	}
	go r.send(ctx, stream, first, len(known))

	var fragments []byte
	for {
		response, err := stream.Recv()
		if err != nil || response.Ended != nil {
			return response.GetEnded(), err
		}
		fragments = append(fragments, response.Fragment.GetData()...)
		if started := response.Started; started != nil {
			r.RunID, r.Input = started.RunId, cmp.Or(started.Input, &pb.RunAgentInput{})
			if err := (proto.UnmarshalOptions{Merge: true}).Unmarshal(fragments, r.Input); err != nil {
				return nil, err
			}
			r.ticket = started.Ticket
			close(r.started)
		}
		if r.ticket != "" {
			answered()
		}
		if response.Stop {
			r.stop(ErrStopped)
		}
	}
}

// send sends the first requests, and then all that is written after so many.
func (r *Recording) send(ctx context.Context, stream grpc.BidiStreamingClient[pb.RecordRunRequest, pb.RecordRunResponse], first []*pb.RecordRunRequest, count int) {
	for requests := first; ; {
		for _, request := range requests {
			if stream.Send(request) != nil {
				return // Recv tells why.
			}
		}
		var grown <-chan struct{}
		if requests, grown = r.since(count); len(requests) == 0 {
			select {
			case <-grown:
			case <-ctx.Done():
				return
			}
		}
		count += len(requests)
	}
}
