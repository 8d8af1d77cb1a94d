import {
  type Announcements,
  closestCenter,
  DndContext,
  type DragEndEvent,
  KeyboardSensor,
  type Over,
  PointerSensor,
  useSensor,
  useSensors,
} from "@dnd-kit/core";
import {
  arrayMove,
  SortableContext,
  sortableKeyboardCoordinates,
  verticalListSortingStrategy,
} from "@dnd-kit/sortable";
import { CirclePause, ListOrdered } from "lucide-react";
import { useState } from "react";
import { report } from "../state/notices";
import { keep } from "../state/server";
import { useConversation, useView } from "./context";
import { QueueItem } from "./QueueItem";

const place = (over: Over | null) =>
  over ? `place ${over.data.current?.sortable.index + 1}` : "no place";
const announcements: Announcements = {
  onDragStart: () => "Picked up the message.",
  onDragOver: ({ over }) => `Over ${place(over)}.`,
  onDragEnd: ({ over }) => `Moved to ${place(over)}.`,
  onDragCancel: () => "Left in its place.",
};

export function Queue() {
  const { target } = useConversation();
  const queue = useView((view) => view.queue);
  const isHeld = useView(({ thread }) => thread?.queueHeld);
  const heldNote = useView(
    ({ thread }) => thread?.queueHeldReason || "Resumes after the next answer",
  );
  // A dropped item shows in its new place at once, until the server next tells of the queue.
  const [guess, setGuess] = useState({ from: queue, items: queue });
  const items = guess.from === queue ? guess.items : queue;
  const sensors = useSensors(
    useSensor(PointerSensor),
    useSensor(KeyboardSensor, { coordinateGetter: sortableKeyboardCoordinates }),
  );
  if (!items.length) return null;

  function move({ active, over }: DragEndEvent) {
    const [from, index] = [active, over].map((each) =>
      items.findIndex(({ id }) => id === each?.id),
    );
    if (from < 0 || index < 0 || from === index) return;
    setGuess({ from: queue, items: arrayMove(items, from, index) });
    keep.queue.moveItem({ ...target, itemId: items[from].id, index }).catch((error) => {
      setGuess({ from: queue, items: queue });
      report(error);
    });
  }

  return (
    <section className="queue" aria-label="Queue" data-held={isHeld}>
      <h2 aria-live="polite">
        {isHeld ? <CirclePause /> : <ListOrdered />}
        {isHeld ? "Queue held" : `${items.length} queued`}
        <span>{isHeld ? heldNote : "Sent in turn, even if you leave"}</span>
      </h2>
      <DndContext
        sensors={sensors}
        collisionDetection={closestCenter}
        accessibility={{ announcements }}
        onDragEnd={move}
      >
        <SortableContext items={items} strategy={verticalListSortingStrategy}>
          <ol>
            {items.map((item) => (
              <QueueItem key={item.id} item={item} />
            ))}
          </ol>
        </SortableContext>
      </DndContext>
    </section>
  );
}
