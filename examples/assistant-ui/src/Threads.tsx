import { ThreadListItemPrimitive as Item, ThreadListPrimitive as List } from "@assistant-ui/react";

export function Threads() {
  return (
    <nav>
      <List.New>New thread</List.New>
      <ul aria-label="Threads">
        <List.Items>{() => <Row />}</List.Items>
      </ul>
      <ul aria-label="Archived" className="faint">
        <List.Items archived>{() => <Row isArchived />}</List.Items>
      </ul>
    </nav>
  );
}

function Row({ isArchived = false }) {
  return (
    <Item.Root asChild>
      <li>
        <Item.Trigger className="title">
          <Item.Title fallback="Untitled" />
        </Item.Trigger>
        {isArchived ? (
          <Item.Unarchive>Restore</Item.Unarchive>
        ) : (
          <Item.Archive>Archive</Item.Archive>
        )}
        <Item.Delete>Delete</Item.Delete>
      </li>
    </Item.Root>
  );
}
