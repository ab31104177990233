# Can the value function be believed?
name: critic
