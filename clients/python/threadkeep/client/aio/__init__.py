"""The async client. The blocking one is generated from it."""
