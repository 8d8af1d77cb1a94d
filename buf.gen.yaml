# Go and TypeScript. The Makefile generates Python with grpcio-tools.
version: v2
clean: true
managed:
  enabled: true
  override:
    - file_option: go_package_prefix
      value: threadkeep/gen
plugins:
  - local: .tools/go/bin/protoc-gen-go
    out: clients/go/gen
    opt: paths=source_relative
  - local: .tools/go/bin/protoc-gen-go-grpc
    out: clients/go/gen
    opt: paths=source_relative
  - local: clients/typescript/node_modules/.bin/protoc-gen-es
    out: clients/typescript/src/gen
    opt: target=ts,import_extension=js
