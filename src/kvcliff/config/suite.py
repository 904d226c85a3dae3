"""The prompts behind `{builtin: suite}`. Their ids are part of run keys, so their texts never change.

They are open texts of many kinds, full of close calls, where a small loss of accuracy changes tokens. Each
stops in mid-sentence, so that base and chat models alike go on writing.
"""

SUITE = {
    "story": "The ferry had not come for three days, and the lighthouse keeper was down to her last tin of "
    "beans. On the fourth morning she",
    "recipe": "Lentil soup for four. You need two onions, a cup of red lentils, a lemon and some cumin. "
    "Start by",
    "code": "import csv\n\n\ndef total_by_customer(path):\n    # Add up the amount column for each "
    "customer.\n    totals =",
    "science": "A metal spoon feels colder than a wooden one, although both have lain in the same drawer all "
    "night. The reason is that",
    "letter": "Dear Ms Okafor,\n\nThank you for telling us about the leak above your kitchen. Our plumber "
    "looked at it on Monday and found that",
    "sums": "A train has 7 coaches with 48 seats each, and 215 of the seats are taken. To find how many are "
    "free, we first",
    "dialogue": "Customer: I ordered a blue kettle and got a red toaster.\nAgent: I am sorry about that.\n"
    "Customer: What happens now?\nAgent: First,",
    "history": "Before the railways, each town kept its own time by the sun. That became a problem once",
    "list": "What to pack for a week of walking in wet hills, and why:\n1. Two pairs of wool socks, because",
    "json": '{"shop": "Corner Cycles", "open": true, "stock": [{"item": "bell", "price": 6.5, "count": 12}, '
    '{"item":',
    "french": "Le samedi matin, le marché du village ouvre très tôt. On y trouve du pain, des fromages et",
    "recall": "Ines keeps bees, Tomas repairs clocks, and Wanda drives the school bus. When the town "
    "planned its summer fair, each of them offered to help: Wanda",
}
