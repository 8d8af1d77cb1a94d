export {
  createThreadkeep,
  type Options,
  type StreamOptions,
  type Threadkeep,
} from "./client.js";
export { mayPass, RunError, reasonOf } from "./errors.js";
export * from "./gen/threadkeep/v1/admin_service_pb.js";
export * from "./gen/threadkeep/v1/errors_pb.js";
export * from "./gen/threadkeep/v1/events_pb.js";
export * from "./gen/threadkeep/v1/file_service_pb.js";
export * from "./gen/threadkeep/v1/files_pb.js";
export * from "./gen/threadkeep/v1/history_service_pb.js";
export * from "./gen/threadkeep/v1/messages_pb.js";
export * from "./gen/threadkeep/v1/queue_service_pb.js";
export * from "./gen/threadkeep/v1/run_service_pb.js";
export * from "./gen/threadkeep/v1/threads_pb.js";
export { newId } from "./ids.js";
export { eventToAgUi, toAgUi } from "./json.js";
export type { RunStream } from "./run-stream.js";
export type { SendOptions, ThreadHandle } from "./thread.js";
