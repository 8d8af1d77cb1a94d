package threadkeep

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	pb "threadkeep/gen/threadkeep/v1"
)

// A Thread is a handle for sending, asking and waiting on one thread.
type Thread struct {
	ID string
	// App and UserID default as in a request.
	App, UserID string

	client *Client
}

// Thread returns a handle on one of a user's threads. An empty userID is the caller's own.
func (c *Client) Thread(id, userID string) Thread {
	return Thread{ID: id, UserID: userID, client: c}
}

// Ask sends a message and returns the whole answer. Unless the run succeeds, the error is a *RunError.
func (t Thread) Ask(ctx context.Context, text string) (string, error) {
	run, err := t.Send(ctx, text)
	if err != nil {
		return "", err
	}
	result, err := run.Wait()
	if err != nil {
		return "", err
	}
	switch ended := result.Run.GetStatus(); ended {
	case pb.RunStatus_RUN_STATUS_SUCCEEDED:
		return result.Text, nil
	case pb.RunStatus_RUN_STATUS_FAILED:
		return "", failure(result)
	default:
		reason := strings.TrimPrefix(ended.String(), "RUN_STATUS_")
		return "", &RunError{reason, "The run has no answer: it is " + strings.ToLower(reason) + ".", result}
	}
}

// Send sends a message now, and returns once it is stored.
func (t Thread) Send(ctx context.Context, text string) (*RunStream, error) {
	return t.Start(ctx, &pb.RunRequest{Text: text})
}

// Approve says yes, or no, to all that the thread has asked. With the id of the run that asked, it
// cannot hit a later question.
func (t Thread) Approve(ctx context.Context, approved bool, runID string) (*RunStream, error) {
	return t.Start(ctx, &pb.RunRequest{Approve: &approved, Input: &pb.RunAgentInput{ParentRunId: &runID}})
}

// Regenerate has the latest user message answered again, on a new branch. It stops a live run.
func (t Thread) Regenerate(ctx context.Context) (*RunStream, error) {
	request := &pb.ListMessagesRequest{ThreadId: t.ID, App: t.App, UserId: t.UserID, PageSize: 1, CurrentBranchOnly: true}
	for {
		page, err := t.client.History.ListMessages(ctx, request)
		if err != nil {
			return nil, err
		}
		for _, listed := range slices.Backward(page.Messages) {
			if listed.Message.Role == "user" {
				return t.sendAgain(ctx, listed.Message.Id, func(*pb.Message) {})
			}
		}
		if request.PageToken = page.NextPageToken; request.PageToken == "" {
			return nil, status.Error(codes.NotFound, "The thread has no user message.")
		}
	}
}

// Edit changes a user message's text, and has it answered on a new branch. Attachments stay.
func (t Thread) Edit(ctx context.Context, messageID, text string) (*RunStream, error) {
	return t.sendAgain(ctx, messageID, func(message *pb.Message) {
		isText := func(part *pb.ContentPart) bool { return part.Type == "text" }
		if kept := slices.DeleteFunc(message.GetContentParts().GetParts(), isText); len(kept) > 0 {
			message.GetContentParts().Parts = slices.Insert(kept, 0, &pb.ContentPart{Type: "text", Text: &text})
		} else {
			message.Body = &pb.Message_Content{Content: text}
		}
	})
}

// Wait waits for the ending of a run or a queued message. An empty runID is the run at the head.
func (t Thread) Wait(ctx context.Context, runID string) (*pb.GetRunResponse, error) {
	return t.client.Runs.GetRun(ctx, &pb.GetRunRequest{ThreadId: t.ID, App: t.App, UserId: t.UserID, RunId: runID, Wait: true})
}

// Start is Send for a request with more than text, such as a RequestId or an IfBusy.
func (t Thread) Start(ctx context.Context, request *pb.RunRequest) (*RunStream, error) {
	request = proto.CloneOf(request)
	request.ThreadId, request.App, request.UserId = t.ID, t.App, t.UserID
	return start(ctx, t, request)
}

func (t Thread) sendAgain(ctx context.Context, messageID string, change func(*pb.Message)) (*RunStream, error) {
	found, err := t.client.History.GetMessage(ctx, &pb.GetMessageRequest{ThreadId: t.ID, App: t.App, UserId: t.UserID, MessageId: messageID})
	if err != nil {
		return nil, err
	}
	change(found.Message.Message)
	again := &pb.RunAgentInput{Messages: []*pb.Message{found.Message.Message}}
	return t.Start(ctx, &pb.RunRequest{Input: again, IfBusy: pb.IfBusy_IF_BUSY_INTERRUPT})
}
