"""Calls a route of Vercel's AI SDK, which takes UI messages and streams the chunks of one.

A UI message is a list of parts, and AG-UI has a form for only some: text, reasoning and tool calls
become its messages, so that any client shows them. One activity message, the *outline*, lists all
the parts in order with whatever else they have, and points to those messages.

`clients/typescript/src/ai-sdk/` reads the same format.
"""

from threadkeep.agents.ai_sdk.exchange import Exchange

__all__ = ["Exchange"]
