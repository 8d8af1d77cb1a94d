import type { DescField, DescMessage, MessageShape } from "@bufbuild/protobuf";
import { isReflectMessage, type ReflectMessage, reflect } from "@bufbuild/protobuf/reflect";
import { type Event, EventSchema } from "./gen/threadkeep/v1/events_pb.js";
import { ContentPartsSchema } from "./gen/threadkeep/v1/messages_pb.js";

type JsonObject = Record<string, unknown>;

// An event has one of some thirty arms, and looking at the others would cost each token.
const SHARED = EventSchema.fields.filter((field) => !field.oneof);

/** An AG-UI object as the official client knows it, by the rules at the top of messages.proto. */
export function toAgUi<Desc extends DescMessage>(schema: Desc, message: MessageShape<Desc>) {
  return objectOf(reflect(schema, message));
}

/** An event as the official client knows it. */
export function eventToAgUi(event: Event): JsonObject {
  const arm = EventSchema.field[event.kind.case ?? "unknown"];
  const { [arm.jsonName]: body, ...shared } = objectOf(reflect(EventSchema, event), [
    arm,
    ...SHARED,
  ]);
  return { type: arm.name.toUpperCase(), ...(body as JsonObject), ...shared };
}

function objectOf(message: ReflectMessage, fields = message.fields): JsonObject {
  const entries = fields.flatMap((field): [string, unknown][] => {
    const isSet = message.isSet(field);
    if (field.name === "extra_json") {
      return isSet ? Object.entries(JSON.parse(message.get(field) as string)) : [];
    }
    const key = field.jsonName.replace(/(Json|Parts)$/, "");
    return isSet || isRequired(field) ? [[key, jsonOf(field, message.get(field))]] : [];
  });
  return Object.fromEntries(entries);
}

/** Whether AG-UI has the key even when its value is empty, which protobuf takes for absent. */
function isRequired(field: DescField): boolean {
  if (field.fieldKind === "list") return field.name === "messages" || field.name === "parts";
  const isOptional = field.proto.proto3Optional || field.oneof || field.name.endsWith("_json");
  return field.fieldKind === "scalar" && !isOptional;
}

function jsonOf(field: DescField, value: unknown): unknown {
  if (field.fieldKind === "list") return Array.from(value as Iterable<unknown>, plain);
  return field.name.endsWith("_json") ? JSON.parse(value as string) : plain(value);
}

function plain(value: unknown): unknown {
  if (isReflectMessage(value, ContentPartsSchema)) return objectOf(value).parts;
  if (isReflectMessage(value)) return objectOf(value);
  return typeof value === "bigint" ? Number(value) : value;
}
