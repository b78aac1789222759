"""The protocols of front ends that other people make: AG-UI, and the AI SDK's UI message stream."""
