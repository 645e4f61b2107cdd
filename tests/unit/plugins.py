"""Plug-ins, good and bad, for the tests to load by import path."""

from webhook.expanders.api import EnhancementExpander, LevelExpander


class Demote(LevelExpander):
    def override(self, level, context):
        return "reclaimed_cores", level == "dedicated_cores"


class Tag(EnhancementExpander):
    def override(self, family, values, context):
        return {**values, "cpuset_pool": context.level}, family == "cpu"


class Give(LevelExpander):
    def __init__(self, result):
        self.result = result

    def override(self, level, context):
        context.pod["spec"].clear()
        if self.result == "raise":
            raise KeyError("oops")
        return self.result


class GiveValues(EnhancementExpander):
    def __init__(self, values):
        self.values = values

    def override(self, family, values, context):
        return self.values, True
