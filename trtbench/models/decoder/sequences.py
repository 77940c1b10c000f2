"""The lengths of one generation, and what they come to at each step."""

from dataclasses import dataclass

from trtbench.spec.roles import Role


@dataclass(frozen=True)
class Sequences:
    """One request. Its cache starts with `past` tokens, of which `padding` are masked out."""

    batch: int
    prompt: int
    new: int
    past: int = 0
    padding: int = 0

    @property
    def context(self) -> int:
        """At the last step. The last token is chosen, and never read."""
        return self.past + self.prompt + self.new - 1

    def before(self, step: int) -> int:
        """The tokens in the cache as a step begins. Step 0 is the prefill."""
        return self.past + (self.prompt + step - 1 if step else 0)

    def length(self, step: int) -> int:
        """The tokens that a step reads."""
        return 1 if step else self.prompt

    def counter(self, role: Role, step: int) -> int:
        """What an input that counts tokens holds. Of positions, that is the first."""
        past, total = self.before(step), self.before(step) + self.length(step)
        values = {"positions": past - self.padding, "start": past, "total": total}
        return total - 1 if role == "last" else values[role]
