"""What several tests share: made-up data, references, servers, and ways to run the product."""
