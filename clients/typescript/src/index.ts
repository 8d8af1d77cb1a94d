export {
  createThreadkeep,
  newId,
  type Options,
  type StreamOptions,
  type Threadkeep,
} from "./client.js";
export { mayPass, reasonOf } from "./errors.js";
export * from "./gen/threadkeep/v1/errors_pb.js";
export * from "./gen/threadkeep/v1/events_pb.js";
export * from "./gen/threadkeep/v1/file_service_pb.js";
export * from "./gen/threadkeep/v1/files_pb.js";
export * from "./gen/threadkeep/v1/history_service_pb.js";
export * from "./gen/threadkeep/v1/messages_pb.js";
export * from "./gen/threadkeep/v1/queue_service_pb.js";
export * from "./gen/threadkeep/v1/run_service_pb.js";
export * from "./gen/threadkeep/v1/threads_pb.js";
export { eventToAgUi, toAgUi } from "./json.js";
