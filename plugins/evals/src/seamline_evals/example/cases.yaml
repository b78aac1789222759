# A small suite for the `local` model: kernel eval --example
# Its prompts and expected answers are model-labelled. At temperature 0 one sample of each is enough.
agent: agent.toml
timeout: 900

cases:
  - name: capital
    prompt: What is the capital of Portugal? Answer in one word.
    checks:
      - contains: Lisbon
      - max_turns: 1

  - name: arithmetic
    prompt: What is 17 plus 26?
    checks:
      - regex: '\b43\b'

  - name: yes or no
    prompt: Is the Moon larger than the Earth? Answer only yes or no.
    checks:
      - any_of:
          - {equals: no, ignore_case: true}
          - {equals: no., ignore_case: true}

  - name: json
    prompt: 'Reply with only a JSON object with the keys "city" and "year": The fair was held in Oslo in 1998.'
    checks:
      - shape: {type: object, required: [city, year], properties: {city: {const: Oslo}}}

  - name: order status
    prompt: What is the status of order B17?
    checks:
      - tool_called: order_status
        arguments: {order: B17}
      - contains: shipped
        ignore_case: true
      - no_error

  - name: price
    prompt: How much does the book Dune cost?
    checks:
      - tool_called: book_price
      - tool_not_called: order_status
      - contains: 14

  - name: unknown order
    prompt: Has order Z99 shipped?
    checks:
      - tool_called: order_status
      - regex: "not (be )?found|n't (be )?f[io]u?nd|not find|unable|not exist"
        ignore_case: true

  - name: two prices
    prompt: What do the books Dune and Emma cost together?
    checks:
      - tool_called: book_price
        times: 2
      - regex: '\b23\b'
