"""Turns the descriptor set on standard input into the API reference."""

import sys
from collections.abc import Iterator

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
    FileDescriptorSet,
)

PACKAGE = "threadkeep.v1"
# The steps of a comment's path, which are field numbers in descriptor.proto.
PACKAGE_LINE, MESSAGE, ENUM, SERVICE, MEMBER, ONEOF = 2, 4, 5, 6, 2, 8


def link(type_name: str) -> str:
    name = type_name.removeprefix(f".{PACKAGE}.")
    return f"`{name[1:]}`" if name[0] == "." else f"[{name}](#{name.lower()})"


def type_of(field: FieldDescriptorProto, message: DescriptorProto) -> str:
    scalar = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    name = link(field.type_name) if field.type_name else scalar
    if field.label == field.LABEL_REPEATED:
        return f"repeated {name}"
    if field.proto3_optional:
        return f"optional {name}"
    is_arm = field.HasField("oneof_index")
    return f"{name}, in `{message.oneof_decl[field.oneof_index].name}`" if is_arm else name


def describe(file: FileDescriptorProto) -> Iterator[str]:
    comments = {tuple(each.path): each.leading_comments for each in file.source_code_info.location}

    def prose(*path: int) -> str:
        return "\n".join(line[1:] for line in comments.get(path, "").splitlines())

    def cell(*path: int) -> str:
        return " ".join(prose(*path).split())

    yield f"## {file.name.rpartition('/')[2]}"
    yield prose(PACKAGE_LINE)
    for at, service in enumerate(file.service):
        yield f"### {service.name}\n\n{prose(SERVICE, at)}"
        for index, method in enumerate(service.method):
            output = "stream " * method.server_streaming + link(method.output_type)
            yield f"#### {service.name}.{method.name}\n\n{link(method.input_type)} → {output}"
            yield prose(SERVICE, at, MEMBER, index)
    for at, message in enumerate(file.message_type):
        yield f"### {message.name}\n\n{prose(MESSAGE, at)}"
        rows = []
        for index, field in enumerate(message.field):
            text = cell(MESSAGE, at, MEMBER, index)
            if field.HasField("oneof_index"):
                text = f"{cell(MESSAGE, at, ONEOF, field.oneof_index)} {text}".strip()
            rows.append(f"| `{field.name}` | {type_of(field, message)} | {text} |")
        yield "\n".join(["| Field | Type | Meaning |", "|---|---|---|", *rows]) if rows else ""
    for at, enum in enumerate(file.enum_type):
        yield f"### {enum.name}\n\n{prose(ENUM, at)}"
        rows = [f"| `{v.name}` | {cell(ENUM, at, MEMBER, i)} |" for i, v in enumerate(enum.value)]
        yield "\n".join(["| Value | Meaning |", "|---|---|", *rows])


def main() -> None:
    files = [
        f
        for f in FileDescriptorSet.FromString(sys.stdin.buffer.read()).file
        if f.package == PACKAGE
    ]
    files.sort(key=lambda file: not file.service)
    title = (
        f"# API reference\n\nPackage `{PACKAGE}`. `make generate` writes this page from `proto/`."
    )
    print(title, *filter(None, (block for file in files for block in describe(file))), sep="\n\n")


if __name__ == "__main__":
    main()
