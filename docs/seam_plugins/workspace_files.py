import anyio

from seamline import Plugin, Run, hookimpl, tool


class Lines(Plugin):
    """Count a file's lines, under the workspace's rules. This plugin calls the seam, which the workspace fills."""

    require = ("workspace",)

    @tool(effects=["read"], replay="idempotent")
    async def count_lines(self, run: Run, path: str) -> int:
        """Count the lines of a file."""
        files = await run.seams.workspace_files()
        data = await anyio.to_thread.run_sync(files.read, path, 10_000_000)
        return len(data.splitlines())

    @hookimpl
    def tools(self):
        return [self.count_lines]
