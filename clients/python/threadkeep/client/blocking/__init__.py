# Generated from ../aio/__init__.py by `make generate`. Do not edit.
