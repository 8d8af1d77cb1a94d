package threadkeep

import (
	"context"
	"crypto/rand"
	"errors"
	mathrand "math/rand/v2"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "threadkeep/gen/threadkeep/v1"
)

const (
	firstPause   = 50 * time.Millisecond
	longestPause = 2 * time.Second
)

// Reason returns an error's ErrorReason without its prefix, or "" if the server never answered.
func Reason(err error) string {
	if failed, ok := errors.AsType[*RunError](err); ok {
		return failed.Reason
	}
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return info.GetReason()
		}
	}
	return ""
}

func (c *Client) retry(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if _, ok := ctx.Deadline(); !ok && !mayWait(request) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.timeout)
		defer cancel()
	}
	identified := withRequestID(request.(proto.Message))
	var deadline time.Time
	for failures := 0; ; failures++ {
		began := time.Now()
		err := invoke(ctx, method, identified, reply, conn, options...)
		// The time that a call has spent in waiting does not count.
		if failures == 0 || time.Since(began) > c.timeout {
			failures, deadline = 0, time.Now().Add(c.timeout)
		}
		isOver := mayWait(request) && time.Now().After(deadline)
		if err == nil || !mayPass(err) || isOver || !pause(ctx, failures) {
			return err
		}
	}
}

// mayWait reports whether a call takes as long as a run does, or as there is data.
func mayWait(request any) bool {
	switch request := request.(type) {
	case *pb.GetRunRequest:
		return request.Wait
	case *pb.AddMessagesRequest, *pb.EraseUserRequest:
		return true
	}
	return false
}

// withRequestID returns a copy, so that the caller can send the same request as a new one.
func withRequestID[M proto.Message](request M) M {
	request = proto.CloneOf(request)
	message := request.ProtoReflect()
	if field := message.Descriptor().Fields().ByName("request_id"); field != nil && !message.Has(field) {
		message.Set(field, protoreflect.ValueOfString(rand.Text()))
	}
	return request
}

func mayPass(err error) bool {
	code, reason := status.Code(err), Reason(err)
	// A server cancels the calls that reach it as it stops. If the caller did, pause says so.
	isCancelled := code == codes.Canceled && !errors.Is(err, grpc.ErrClientConnClosing)
	isCut := reason == "" && (isCancelled || code == codes.Internal || code == codes.Unknown)
	return isCut || code == codes.Unavailable || reason == "THREAD_CHANGED"
}

// pause reports whether it waited to the end.
func pause(ctx context.Context, failures int) bool {
	longest := min(firstPause<<min(failures, 10), longestPause)
	select {
	case <-time.After(longest/2 + mathrand.N(longest/2)):
		return true
	case <-ctx.Done():
		return false
	}
}
