package threadkeep

import (
	"context"
	"errors"
	"io"
	"iter"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	pb "threadkeep/gen/threadkeep/v1"
)

// Run sends a message once iteration begins, and yields the responses of the run that answers it.
func (c *Client) Run(ctx context.Context, request *pb.RunRequest) iter.Seq2[*pb.RunResponse, error] {
	request = withRequestID(request)
	return resume(ctx, c.timeout, request, &request.Cursor, c.Runs.Run, func(r *pb.RunResponse) parts {
		return parts{&r.Events, r.Cursor, &r.Fragment}
	})
}

// Snapshot yields a thread's history, and then the rest of its live run.
func (c *Client) Snapshot(ctx context.Context, request *pb.SnapshotRequest) iter.Seq2[*pb.SnapshotResponse, error] {
	request = proto.CloneOf(request)
	return resume(ctx, c.timeout, request, &request.Cursor, c.History.Snapshot, func(r *pb.SnapshotResponse) parts {
		return parts{&r.Events, r.Cursor, &r.Fragment}
	})
}

// Watch yields a thread's history, and then all that happens to it, without end.
func (c *Client) Watch(ctx context.Context, request *pb.WatchThreadRequest) iter.Seq2[*pb.WatchThreadResponse, error] {
	request = proto.CloneOf(request)
	return resume(ctx, c.timeout, request, &request.Cursor, c.History.WatchThread, func(r *pb.WatchThreadResponse) parts {
		return parts{&r.Events, r.Cursor, &r.Fragment}
	})
}

// WatchThreads yields a user's newest threads, and then each change. After a drop it is Fresh again.
func (c *Client) WatchThreads(ctx context.Context, request *pb.WatchThreadsRequest) iter.Seq2[*pb.WatchThreadsResponse, error] {
	return resume(ctx, c.timeout, request, nil, c.History.WatchThreads, func(*pb.WatchThreadsResponse) parts {
		return parts{fragment: new(*pb.Fragment)}
	})
}

// parts are the fields that all stream responses share.
type parts struct {
	events   *[]*pb.Event
	cursor   *string
	fragment **pb.Fragment
}

type opener[Request, Response any] func(context.Context, Request, ...grpc.CallOption) (grpc.ServerStreamingClient[Response], error)

func resume[Request, Response any](ctx context.Context, timeout time.Duration, request Request, cursor *string, open opener[Request, Response], partsOf func(*Response) parts) iter.Seq2[*Response, error] {
	return func(yield func(*Response, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		var deadline time.Time
		for failures := 0; ; failures++ {
			began := time.Now()
			var fragments []byte
			stream, err := open(ctx, request)
			for err == nil {
				var response *Response
				if response, err = stream.Recv(); err != nil {
					break
				}
				failures = 0
				shared := partsOf(response)
				if fragments, err = shared.join(fragments); err != nil {
					break
				}
				if shared.cursor != nil {
					*cursor = *shared.cursor
				}
				if !yield(response, nil) {
					return
				}
			}
			if errors.Is(err, io.EOF) {
				return
			}
			// A stream has a new allowance after a response, or after a long quiet connection.
			if failures == 0 || time.Since(began) > timeout {
				failures, deadline = 0, time.Now().Add(timeout)
			}
			if !mayPass(err) || time.Now().After(deadline) || !pause(ctx, failures) {
				yield(nil, err)
				return
			}
		}
	}
}

// join takes a response's fragment, and turns the last one into an event.
func (p parts) join(earlier []byte) ([]byte, error) {
	fragment := *p.fragment
	if fragment == nil {
		return earlier, nil
	}
	*p.fragment = nil
	data := append(earlier, fragment.Data...)
	if !fragment.Last {
		return data, nil
	}
	event := &pb.Event{}
	*p.events = append(*p.events, event)
	return nil, proto.Unmarshal(data, event)
}
