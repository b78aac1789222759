"""Models from Amazon Bedrock, over Converse."""

from seamline_bedrock._plugin import Bedrock

__all__ = ["Bedrock"]
