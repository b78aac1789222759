from support.clouds import anyio_backend, no_cloud  # noqa: F401
