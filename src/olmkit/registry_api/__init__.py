"""The registry gRPC API, server and client."""
