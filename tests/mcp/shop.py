"""A server on the official SDK, with the oddities of real ones. Run it to serve over stdio."""

import base64
import io
import os

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

PAIR = {"properties": {"a": {"type": "integer"}, "b[]": {"type": "integer"}}, "required": ["a"]}
SCHEMAS = {
    "math.add": {"type": "object", "anyOf": [PAIR]},
    **{name: {"type": "object"} for name in ("about", "crash", "fail", "picture", "slow")},
}


async def list_tools(context, params):
    start = int(params.cursor) if params and params.cursor else 0
    hints = types.ToolAnnotations(read_only_hint=True)
    tools = [types.Tool(name=n, input_schema=s, annotations=hints) for n, s in SCHEMAS.items()]
    following = str(start + 2) if start + 2 < len(tools) else None
    return types.ListToolsResult(tools=tools[start : start + 2], next_cursor=following)


async def call_tool(context, params):
    def saying(text, **more):
        return types.CallToolResult(content=[types.TextContent(text=text)], **more)

    match params.name:
        case "math.add":
            total = params.arguments["a"] + params.arguments["b[]"]
            return types.CallToolResult(content=[], structured_content={"sum": total})
        case "about":
            key = (
                context.request.headers["x-shop-auth"]
                if context.request
                else os.environ["SHOP_KEY"]
            )
            return saying(f"{os.getpid()} {key}")
        case "crash":
            os._exit(1)
        case "slow":
            await anyio.sleep(30)
        case "picture":
            from PIL import Image

            Image.new("RGB", (4, 3)).save(png := io.BytesIO(), "png")
            both = [base64.b64encode(data).decode() for data in (png.getvalue(), b"\x89PNG cut")]
            images = [types.ImageContent(data=data, mime_type="image/jpeg") for data in both]
            return types.CallToolResult(content=images)
    return saying("Out of stock.", is_error=True)


def shop():
    return Server("shop", on_list_tools=list_tools, on_call_tool=call_tool)


async def main():
    server = shop()
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main)
