"""The texts and prompts that the comparisons use. Model-written."""

_STORY = (
    "The ferry left the harbour at {0} past six, carrying {1} crates of pears and a piano that nobody had ordered. "
    "By noon the wind had turned, and the pilot, who had made the crossing {2} times, asked for the chart. "
)
REPETITIVE_TEXT = "".join(_STORY.format(n % 29 + 1, 7 * n + 3, 100 + n * n) for n in range(24))

LONG_TEXT = """\
The lighthouse at Skarrow Point was built in 1874, after two colliers and a mail packet were lost on the same \
reef within a single winter. Its first keeper, a retired schoolmaster named Edwin Pryce, kept a diary that \
mostly concerns the weather and the price of lamp oil. On one page, however, he describes a flock of starlings \
so dense that it dimmed the beam for a quarter of an hour.

To make a decent loaf you need only flour, water, salt and patience. Mix 500 grams of strong white flour with \
350 of warm water, leave it for half an hour, then work in ten grams of salt and a spoonful of starter. Fold the \
dough whenever you happen to pass through the kitchen. Bake it the next morning in a very hot covered pot.

"You can't be serious," said Marta, putting down her fork. "You sold the car?"
"I lent it to my cousin."
"The one who moved to Lisbon?"
He studied the ceiling for a while, and then asked whether anyone wanted coffee.

A prime number has exactly two divisors. Euclid showed that there is no largest one: multiply any finite list of \
primes together, add 1, and the result leaves a remainder when divided by each of them. The gaps between \
consecutive primes grow without bound, yet nobody has proved that gaps of size two keep appearing forever.

def median(values):
    ordered = sorted(values)
    middle = len(ordered) // 2
    if len(ordered) % 2:
        return ordered[middle]
    return (ordered[middle - 1] + ordered[middle]) / 2

Shares in the shipping group fell 6.4% on Thursday after it warned that higher fuel costs would wipe out most of \
this year's profit. The chief executive told analysts that three older vessels would be scrapped, but declined \
to say whether the dividend was safe. Unions have asked for an urgent meeting.

Bees navigate partly by the pattern of polarised light in the sky, which lets them find the sun even when it is \
behind a cloud. A forager that has found a good patch of clover returns to the hive and dances on the vertical \
comb; the angle of her run gives the direction, and its duration the distance. Her sisters follow in the dark, \
reading the message with their antennae.

Dear Ms Okafor, thank you for your letter of 12 March. I am sorry to hear that the boiler has failed again. An \
engineer will call between eight and noon on Tuesday, and we will of course deduct the cost of the electric \
heaters from next month's rent. Please do not hesitate to ring if anything else goes wrong.

The visitors led by two goals at half-time and looked comfortable until their goalkeeper was sent off for \
handling outside the area. What followed was twenty minutes of siege. A deflected shot made it 2-1, a header \
from a corner levelled the match, and in the fifth minute of stoppage time a substitute who had not scored all \
season curled the winner in off the far post.

Le train de nuit pour Marseille partira avec dix minutes de retard. Wir bitten um Ihr Verständnis. Passengers \
with bicycles should board at the rear, where a member of staff will help them.

Glaciers move in two ways: the ice deforms under its own weight, and the whole mass slides over a film of \
meltwater at its bed. Rocks frozen into the base act like sandpaper, which is why valleys that once held ice \
have broad floors and steep sides. When the climate warms, the snout retreats and leaves ridges of rubble that \
geologists can date from the lichen growing on them.

I never learned to read music. My grandmother tried, on an upright piano with two dead keys, but I found it \
easier to watch her hands and copy them, and by the time she noticed I could play four hymns and a tango without \
knowing the name of a single note. She was furious for about a day. Afterwards she used to invite the neighbours \
in and put the sheet on the stand upside down, to see how long it took them to realise.

The tenant shall not keep any animal on the premises without the landlord's prior written consent, which shall \
not be unreasonably withheld. Either party may end this agreement by giving two months' notice. Nothing in \
clause 7(b) limits any right conferred by statute.

If the printer shows a flashing amber light, open the rear cover and gently pull out any trapped paper. Do not \
touch the metal roller, which may be hot. Close the cover firmly, wait for the motor to stop, and send your \
document again. Should the problem persist, unplug the machine for thirty seconds before calling support.

Far beyond the orbit of Neptune, where the Sun is merely the brightest star, countless lumps of frozen methane \
drift along paths that take thousands of years to complete. Now and then one is nudged inward, grows a tail, and \
is named after whoever happened to be looking up that night.
"""

TEXTS = [
    "Hello",
    "The capital of France is",
    "Zoë met José at the café",
    "  two  spaces,\ta tab, a no-break\u00a0space and a trailing one ",
    "cafe\u0301 数学 \U0001f642 naïve",
    "def area(r):\n    return 3.14159 * r ** 2\n\nprint(",
    "<|endoftext|>It was 1732, wasn't it?<|endoftext|>No",
    "Then, Michael and Jessica went to the store. Jessica gave a ring to",
]


def _ioi(template: str, label: str, names: str) -> dict:
    io, s, a, b, c = names.split()
    return {
        "prompt": template.format(io, s, s),
        "corrupt": template.format(a, b, c),
        "answer": io,
        "distractor": s,
        "template": label,
    }


_SHORT = "When {} and {} left, {} waved to"
_LONG = "After a long day at the office, {1} and {0} went to the station. {2} handed a ticket to"
PROMPTS = [
    _ioi(_SHORT, "short", "Mary John Anna Peter Sam"),
    _ioi(_LONG, "long", "Tom Laura Emma Paul Kate"),
    _ioi(_SHORT, "short", "Alice Henry Mark Julia Lisa"),
    _ioi(_LONG, "long", "Susan Eric Jack Helen Adam") | {"answer": ["Susan", "her"], "at_IO": "Susan"},
]

# Every kind of position: named, offset, index, range and all; and two nodes that overlap.
CIRCUIT = "L9H9@END L9H9@S2..END L5H5@S2 L4H11@S1+1 L0H1 L3H0@3 MLP0 MLP8@IO..END"
