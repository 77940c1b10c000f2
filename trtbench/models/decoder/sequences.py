"""The lengths of one generation, and what they come to at each step."""

from dataclasses import dataclass

from trtbench.spec.roles import Role


@dataclass(frozen=True)
class Sequences:
    batch: int  # how many sequences it has
    prompt: int  # the tokens that the prefill reads
    new: int  # the tokens to generate
    past: int = 0  # the tokens that the cache starts with
    padding: int = 0  # how many of those are masked out

    @property
    def context(self) -> int:
        """The context's length at the last step, whose token is chosen and never read."""
        return self.past + self.prompt + self.new - 1

    def before(self, step: int) -> int:
        """The tokens in the cache as a step begins. Step 0 is the prefill."""
        return self.past + (self.prompt + step - 1 if step else 0)

    def length(self, step: int) -> int:
        """The tokens that a step reads."""
        return 1 if step else self.prompt

    def counter(self, role: Role, step: int) -> int:
        """What an input that counts tokens holds. Of positions, that is the first."""
        past = self.before(step)
        total = past + self.length(step)
        first = past - self.padding
        counts = {"positions": first, "start": past, "total": total, "last": total - 1}
        return counts[role]
