/** The tree of runs as assistant-ui's tree of messages, which is what its branch picker walks. */
import {
  type ExportedMessageRepository,
  fromThreadMessageLike,
  type MessageStatus,
  type ThreadMessage,
} from "@assistant-ui/react";
import { RunStatus } from "../index.js";
import type { Group, GroupedRun } from "./groups.js";
import { COMPLETE, convert, failure, type Looks, type Marks, mainOf } from "./messages.js";

export interface Node {
  parentId: string | null;
  message: ThreadMessage;
  group: Group;
}

export interface Scene {
  head?: GroupedRun;
  /** What the head waits for, if anything. */
  waitsFor?: "interrupt" | "tool-calls";
  marksOf(runId: string): Marks | undefined;
  showThinking: boolean;
}

interface Made {
  group: Group;
  looks: Looks;
  message: ThreadMessage;
}

/** The message that tells of a failure which belongs to no run. */
export const NOTICE_ID = "threadkeep:notice";

export class Tree {
  /** By id, with each parent before its children. */
  nodes = new Map<string, Node>();
  headId: string | null = null;
  /** A message that stays the same object is not rendered again. */
  #made = new Map<string, Made>();

  update(runs: Iterable<GroupedRun>, scene: Scene): void {
    const [nodes, made] = [new Map<string, Node>(), new Map<string, Made>()];
    const ends = new Map<GroupedRun | undefined, string | null>();
    const children = new Map<string | null, Node[]>();
    for (const each of runs) {
      let parentId = ends.get(each.parent) ?? null;
      for (const [at, group] of each.groups.entries()) {
        const siblings = children.get(parentId) ?? [];
        // A message that was answered twice is in both runs, and the fork is between the answers.
        const twin = siblings.find((other) => isSameQuestion(other.group, group));
        if (twin) {
          parentId = twin.message.id;
          continue;
        }
        // An edit keeps its message's id, which can name only one node.
        const wanted = mainOf(group)?.message.id;
        const id = wanted && !nodes.has(wanted) ? wanted : `${each.run.runId}:${at}`;
        const { showThinking } = scene;
        const marks = scene.marksOf(each.run.runId);
        const looks = { id, status: statusOf(group, each, scene), marks, showThinking };
        const message = this.#messageOf(group, looks);
        const node = { parentId, message, group };
        made.set(id, { group, looks, message });
        nodes.set(id, node);
        children.set(parentId, [...siblings, node]);
        parentId = id;
      }
      ends.set(each, parentId);
    }
    [this.nodes, this.#made, this.headId] = [nodes, made, ends.get(scene.head) ?? null];
  }

  /** All of it, with any notice after the head. */
  export(notice: string): ExportedMessageRepository {
    const { nodes, headId } = this;
    // Given messages and no head, assistant-ui would show the last of them.
    const messages = headId ? [...nodes.values()] : [];
    if (!notice) return { messages, headId };
    const empty = { role: "assistant", content: [] } as const;
    const message = fromThreadMessageLike(empty, NOTICE_ID, failure(notice));
    return { messages: [...messages, { parentId: headId, message }], headId: NOTICE_ID };
  }

  /** The user message at or above a node. */
  questionAt(id: string | null): Group | undefined {
    let node = this.nodes.get(id ?? "");
    while (node && node.message.role !== "user") node = this.nodes.get(node.parentId ?? "");
    return node?.group;
  }

  #messageOf(group: Group, looks: Looks): ThreadMessage {
    const old = this.#made.get(looks.id);
    const isKept =
      old &&
      old.looks.marks === looks.marks &&
      old.looks.showThinking === looks.showThinking &&
      isEqual(old.looks.status, looks.status) &&
      old.group.said.length === group.said.length &&
      old.group.said.every(({ message, listed }, at) => {
        const now = group.said[at];
        return (
          isEqual(message, now.message) && listed?.feedback?.rating === now.listed?.feedback?.rating
        );
      });
    return isKept ? old.message : convert(group, looks);
  }
}

function statusOf(group: Group, within: GroupedRun, { head, waitsFor }: Scene): MessageStatus {
  const { run, groups } = within;
  const isLast = group === groups.at(-1);
  if (within === head && waitsFor && (isLast || hasOpenCall(group))) {
    return { type: "requires-action", reason: waitsFor };
  }
  if (run.status === RunStatus.LIVE && (isLast || hasOpenCall(group))) return { type: "running" };
  if (!isLast) return COMPLETE;
  if (run.status === RunStatus.STOPPED) return { type: "incomplete", reason: "cancelled" };
  return run.status === RunStatus.FAILED ? failure(run.errorMessage) : COMPLETE;
}

function hasOpenCall({ said }: Group): boolean {
  const calls = said.flatMap(({ message }) => ("toolCalls" in message && message.toolCalls) || []);
  return calls.length > said.filter(({ message }) => message.role === "tool").length;
}

function isSameQuestion(one: Group, other: Group): boolean {
  if (one.isAnswer || other.isAnswer) return false;
  const [{ message: a }, { message: b }] = [one.said[0], other.said[0]];
  // An attachment's URL is signed anew for each read.
  const unsigned = (content: unknown) =>
    JSON.stringify(content ?? "").replace(/&expires=[^"]*/g, "");
  return a.id === b.id && unsigned(a.content) === unsigned(b.content);
}

function isEqual(one: unknown, other: unknown): boolean {
  return one === other || JSON.stringify(one) === JSON.stringify(other);
}
