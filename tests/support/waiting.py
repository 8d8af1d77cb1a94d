import asyncio
import inspect


async def until(condition, seconds=20, pause=0.005):
    """Wait for a function, plain or async, to return something true, and return that."""
    async with asyncio.timeout(seconds):
        while True:
            result = condition()
            if result := await result if inspect.isawaitable(result) else result:
                return result
            await asyncio.sleep(pause)
