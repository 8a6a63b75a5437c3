"""Varied, model-written texts for calibrating int8, and for comparing a lower precision with fp32."""

# Any edit here changes every int8 vector, so it needs a new ENGINE_VERSION and a way to load older models.
CALIBRATION_TEXTS = [
    "",
    "Where is my order? It was due on 12 March.",
    "A warm, funny film that never quite earns its ending.",
    "Shares fell 3.4% to $18.20 after the company cut its forecast for the year.",
    "how do i learn python fast",
    "Two dogs are running across a snowy field.",
    "WIN a FREE prize!!! Call 0800 555 0199 now :)",
    "Sony 55-inch 4K TV, model KD-55X80 (black)",
    "Der Zug hatte Verspätung, aber wir kamen noch rechtzeitig an.",
    "今天的天气很好。",
    "The committee met on Tuesday to review the evidence; although several members doubted that the trial "
    "had been large enough, they agreed that the drug's benefits outweigh its risks, and that doctors "
    "should be allowed to prescribe it to patients who have not responded to other treatments. "
    '"We could not wait any longer," the chair said.',
]

_SHORT_TEXTS = [
    "ok",
    "Thanks!",
    "refund",
    "I can't log in since the update.",
    "My card was swallowed by the cash machine, what should I do?",
    "What is the best way to save for retirement?",
    "Why is the sky blue?",
    "Is it safe to eat raw eggs?",
    "A man is slicing an onion.",
    "The children are building a sandcastle on the beach.",
    "dull , overlong and badly acted .",
    "One of the most moving performances of the year.",
    "The room was clean but the staff were rude.",
    "Battery lasts two days, and the camera is superb.",
    "lol that's the worst take i've ever seen",
    "omg I love this so much <3",
    "Operating profit rose to EUR 13.1 mn from EUR 8.7 mn in 2007.",
    "Parliament votes to delay the election",
    "The striker scored twice in the second half.",
    "Patient reports chest pain and shortness of breath.",
    "The tenant shall give thirty (30) days' written notice.",
    "TypeError: cannot read property 'length' of undefined",
    "SELECT name FROM users WHERE id = 42;",
    "See https://example.com/help?page=2 or write to help@example.com",
    "Stainless steel kettle 1.7 L, 2200 W",
    "Preheat the oven to 180 °C and bake for 25 minutes.",
    "Je voudrais annuler ma réservation.",
    "¿Cuánto cuesta el envío a México?",
    "Спасибо за быструю доставку.",
    "この商品はとても使いやすいです。",
]
# A lower precision is compared with fp32 on these. The two joined texts have about 100 and 200 tokens.
FIDELITY_TEXTS = [*_SHORT_TEXTS, " ".join(_SHORT_TEXTS[:12]), " ".join(_SHORT_TEXTS[10:26])]
